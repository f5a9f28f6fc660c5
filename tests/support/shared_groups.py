"""One process group for each set of ranks. Gloo keeps threads for every group, and a pool whose
tests build many layouts would otherwise end up with hundreds of them."""

import functools

from torch.distributed import distributed_c10d


@functools.cache
def _group_of(ranks):
    return distributed_c10d.new_group(list(ranks))


def new_group(ranks, *args, **kwargs):
    return _group_of(tuple(ranks))
