"""Whether gradclip's CUDA kernels run on a device."""

import functools
import os
import warnings

from gradclip import _native

SWITCH = "GRADCLIP_CUDA_KERNELS"


def switched_on() -> bool:
    value = os.environ.get(SWITCH) or "0"
    if value not in ("0", "1"):
        raise ValueError(f"{SWITCH} must be 0 or 1, but it is {value!r}")
    return value == "1"


@functools.cache
def _runs_on(index: int) -> bool:
    obstacle = _native.cuda_obstacle(index)
    if obstacle:
        warnings.warn(
            f"gradclip's kernels cannot run on cuda:{index} ({obstacle}); it takes the slower, "
            "portable path there",
            stacklevel=1,
        )
    return not obstacle


def usable(index: int) -> bool:
    return switched_on() and _runs_on(index)
