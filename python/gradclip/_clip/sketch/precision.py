"""Finds the coarsest number format that went into a gradient, which sets `compare`'s tolerance."""

import torch
import torch.distributed as dist
from torch import Tensor

from gradclip._torch.fsdp import fsdp2_groups
from gradclip._torch.parameters import ParamsAndGrads, is_distributed

# From the finest to the coarsest. "mixed" is a float32 sum of 16-bit numbers, as under autocast.
PRECISIONS = ("float32", "tfloat32", "float16", "mixed", "bfloat16")

_SAMPLE_SIZE = 1024
_FEWEST_VALUES = 16
# A sum of up to about a hundred bfloat16 numbers usually fits into this many significant bits.
_BITS_OF_A_SUM = 18


def fsdp_dtypes(found: ParamsAndGrads) -> set[torch.dtype]:
    """Returns the dtypes in which FSDP computes and reduces gradients."""
    dtypes = set()
    for handle in found.handles:
        dtypes |= {handle._fwd_bwd_param_dtype, handle._reduce_dtype}
    for group in fsdp2_groups(found.wrappers):
        for entry in group.fsdp_params:
            dtypes |= {entry.mp_policy.param_dtype, entry.mp_policy.reduce_dtype}
    return dtypes - {None}


def precision_of(local: Tensor, dimensions: int, dtypes: set[torch.dtype]) -> str:
    """Returns one of `PRECISIONS` for this rank's shard of a gradient.

    Args:
        dimensions: The number of dimensions of the whole gradient.
        dtypes: Other dtypes that the gradient is known to have passed through.
    """
    dtypes = dtypes | {local.dtype}
    if any(dtype == torch.bfloat16 or dtype.itemsize == 1 for dtype in dtypes):
        return "bfloat16"
    if torch.float16 in dtypes:
        return "float16"
    # A bias whose true gradient is zero holds only rounding errors, which have few bits too.
    if dimensions >= 2 and _has_few_bits(local):
        return "mixed"
    if local.is_cuda and _uses_tfloat32(is_convolution=dimensions > 2):
        return "tfloat32"
    return "float32"


def _has_few_bits(local: Tensor) -> bool:
    """Returns whether most elements look like short sums of 16-bit numbers.

    Nothing records that autocast was on once the forward pass is over, but the gradients' low bits
    show it. This also works for compiled models, and for a Clipper that is made in the first step.
    """
    if local.layout is not torch.strided or local.is_complex():
        return False
    sample = local.detach().reshape(-1)[:_SAMPLE_SIZE].cpu().double().unique()
    sample = sample[sample != 0]
    if len(sample) < _FEWEST_VALUES:
        return False
    # Averaging over three ranks, say, fills the low bits. Undoing it leaves a few rounding errors.
    for divisor in {1, dist.get_world_size() if is_distributed() else 1}:
        scaled = torch.frexp(sample * divisor).mantissa * 2**_BITS_OF_A_SUM
        is_short = (scaled - scaled.round()).abs() <= 1 / 32
        if is_short.double().mean() >= 2 / 3:
            return True
    return False


def _uses_tfloat32(*, is_convolution: bool) -> bool:
    if torch.backends.cuda.matmul.fp32_precision == "tf32":
        return True
    return is_convolution and torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
