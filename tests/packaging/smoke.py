"""Clips a model with an installed gradclip, outside the checkout."""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import gradclip

package = Path(gradclip.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
assert (package / "_native.abi3.so").exists() == (sys.version_info >= (3, 12))

model = torch.nn.Linear(2, 1, bias=False)
model(torch.tensor([3.0, 4.0])).backward()
assert gradclip.clip_grad_norm_(model, 2.5, eps=0).item() == 5
assert model.weight.grad.tolist() == [[1.5, 2.0]]
# A second libgomp would run a pool of threads of its own, which would compete with torch's.
mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
assert len([path for path in mapped if "libgomp" in path]) == 1

command = Path(sys.executable).with_name("gradclip")
with tempfile.TemporaryDirectory() as folder:
    log = Path(folder, "steps.jsonl")
    clipper = gradclip.Clipper(model, "skipspikes + norm(1)", log=log, trace=True)
    assert clipper.step(torch.optim.SGD(model.parameters(), 0.1)).clipped
    clipper.flush()
    assert "median norm: 2.5" in subprocess.check_output([command, "report", log], text=True)
assert gradclip.__version__ in subprocess.check_output([command, "--version"], text=True)

# A C++ exception crosses into Python, also from the wheels' own libstdc++.
try:
    gradclip.clip_grad_norm_(model, -1.0)
except ValueError:
    pass
else:
    raise AssertionError("a negative limit was accepted")
