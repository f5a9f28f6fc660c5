"""Finds the coarsest number format that went into a gradient, which sets `compare`'s tolerance."""

from collections.abc import Sequence

import numpy as np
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


def precisions_of(shards: Sequence[Tensor], dimensions: int, dtypes: set[torch.dtype]) -> list[str]:
    """Returns one of `PRECISIONS` for each of this rank's shards of some gradients.

    Args:
        shards: They must have the same shape, dtype, layout and device.
        dimensions: The number of dimensions of the whole gradients.
        dtypes: Other dtypes that the gradients are known to have passed through.
    """
    first = shards[0]
    dtypes = dtypes | {first.dtype}
    if any(dtype == torch.bfloat16 or dtype.itemsize == 1 for dtype in dtypes):
        return ["bfloat16"] * len(shards)
    if torch.float16 in dtypes:
        return ["float16"] * len(shards)
    full = "float32"
    if first.is_cuda and _uses_tfloat32(is_convolution=dimensions > 2):
        full = "tfloat32"
    # A bias whose true gradient is zero holds only rounding errors, which have few bits too.
    if dimensions < 2 or first.layout is not torch.strided or first.is_complex():
        return [full] * len(shards)
    return ["mixed" if has_few_bits else full for has_few_bits in _have_few_bits(shards)]


def _have_few_bits(shards: Sequence[Tensor]) -> list[bool]:
    """Returns for each shard whether most elements look like short sums of 16-bit numbers.

    Nothing records that autocast was on once the forward pass is over, but the gradients' low bits
    show it. This also works for compiled models, and for a Clipper that is made in the first step.
    """
    heads = torch.stack([_first_elements(shard) for shard in shards])
    samples = np.sort(heads.numpy(force=True)).astype(np.float64)
    is_counted = samples != 0  # Each value counts once, and zero does not count.
    is_counted[:, 1:] &= samples[:, 1:] != samples[:, :-1]
    counts = is_counted.sum(axis=1)
    is_mostly_short = np.zeros(len(shards), bool)
    # Averaging over three ranks, say, fills the low bits. Undoing it leaves a few rounding errors.
    for divisor in {1, dist.get_world_size() if is_distributed() else 1}:
        with np.errstate(all="ignore"):
            scaled = np.frexp(samples * divisor)[0] * 2**_BITS_OF_A_SUM
            is_short = np.abs(scaled - scaled.round()) <= 1 / 32
        is_mostly_short |= 3 * (is_short & is_counted).sum(axis=1) >= 2 * counts
    result: list[bool] = (is_mostly_short & (counts >= _FEWEST_VALUES)).tolist()
    return result


def _first_elements(shard: Tensor) -> Tensor:
    """Returns a sample of the elements. It keeps no copy of a whole shard alive."""
    sample = shard.detach().reshape(-1)[:_SAMPLE_SIZE]
    return sample if shard.is_contiguous() else sample.clone()


def _uses_tfloat32(*, is_convolution: bool) -> bool:
    if torch.backends.cuda.matmul.fp32_precision == "tf32":
        return True
    return is_convolution and torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
