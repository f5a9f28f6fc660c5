"""Clips a model with an installed gradclip, outside the checkout."""

import subprocess
import sys
from pathlib import Path

import torch

import gradclip

package = Path(gradclip.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists() and (package / "_native.pyi").exists()

model = torch.nn.Linear(2, 1, bias=False)
model(torch.tensor([3.0, 4.0])).backward()
assert gradclip.clip_grad_norm_(model, 2.5, eps=0).item() == 5
assert model.weight.grad.tolist() == [[1.5, 2.0]]
architectures = gradclip.build_info()["cuda_architectures"]
assert not architectures or {"sm_75", "sm_80", "sm_89", "sm_90"} <= set(architectures)
version = subprocess.check_output(
    [Path(sys.executable).with_name("gradclip"), "--version"], text=True
)
print(version.strip(), "works with torch", torch.__version__, architectures)
