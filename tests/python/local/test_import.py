"""`import gradclip` loads nothing until a name is used."""

import subprocess
import sys

import pytest

import gradclip


def run(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_every_public_name_is_there():
    assert {"Clipper", "attach", "clip_grad_norm_", "__version__"} <= set(gradclip.__all__)
    assert all(hasattr(gradclip, name) and name in dir(gradclip) for name in gradclip.__all__)
    with pytest.raises(AttributeError, match="no attribute 'Cliper'"):
        _ = gradclip.Cliper


def test_torch_is_loaded_late_but_before_the_native_module():
    run("""
import sys, gradclip
assert "torch" not in sys.modules
from gradclip._native import instruction_set
modules = list(sys.modules)
assert modules.index("torch") < modules.index("gradclip._native")
""")


def test_the_first_use_may_be_in_a_compiled_function():
    run("""
import gradclip, torch
parameter = torch.nn.Parameter(torch.zeros(2))
parameter.grad = torch.tensor([3.0, 4.0])

@torch.compile(fullgraph=True, backend="aot_eager")
def clip():
    return gradclip.clip_grad_norm_([parameter], 2.5, eps=0)

assert [clip().item(), clip().item(), parameter.grad.tolist()] == [5, 2.5, [1.5, 2]]
assert gradclip._native.instruction_set()
""")
