"""`gradclip info`: prints the versions, the hardware and the path that each device takes."""

import platform
from importlib import metadata

import torch

from gradclip._backend import cuda_build
from gradclip._backend.info import build_info, device_paths

_FRAMEWORKS = {"accelerate", "deepspeed", "fairscale", "lightning", "optimum-habana", "peft"}
_FRAMEWORKS |= {"pytorch-lightning", "torch-xla", "torchrec", "transformers"}
_FRAMEWORKS |= {"apex", "axolotl", "megatron-core", "torchtitan", "verl"}


def print_info() -> None:
    """Prints what a bug report needs, one fact on each line."""
    installed = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
    driver = "none"
    if served := cuda_build.driver_cuda_version():
        driver = f"serves CUDA {served[0]}.{served[1]}"
    facts = {
        **build_info(),
        "cuda_build": cuda_build.cuda_build().outcome,
        "nvidia_driver": driver,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "torch": torch.__version__,
        "threads": torch.get_num_threads(),
        "gpus": [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())],
        **{f"path on {device}": path for device, path in device_paths().items()},
        **{name: installed[name] for name in sorted(_FRAMEWORKS & installed.keys())},
    }
    for name, value in facts.items():
        if isinstance(value, list):
            value = ", ".join(value) or "none"
        print(f"{name}: {value}")
