"""`import gradclip` loads nothing until a name is used."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import gradclip


def run(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_public_name_is_there():
    assert {"Clipper", "attach", "clip_grad_norm_", "__version__"} <= set(gradclip.__all__)
    assert all(hasattr(gradclip, name) and name in dir(gradclip) for name in gradclip.__all__)
    with pytest.raises(AttributeError, match="no attribute 'Cliper'"):
        _ = gradclip.Cliper


@pytest.mark.parametrize("first_use", ["gradclip.Norm", "gradclip._native"])
def test_torch_is_loaded_late_and_its_openmp_library_is_the_only_one(first_use):
    maps = run(f"""
import sys
finders = list(sys.meta_path)
import gradclip
assert "torch" not in sys.modules and sys.meta_path == finders
{first_use}
assert "gradclip._native" in sys.modules
print(open("/proc/self/maps").read())
""")
    [library] = {Path(word) for word in maps.split() if "libgomp" in word}
    assert library.is_relative_to(Path(torch.__file__).resolve().parent)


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
