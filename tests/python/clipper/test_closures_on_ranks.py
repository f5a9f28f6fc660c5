"""A closure that fails on one rank."""

import warnings

import pytest
import torch
import torch.distributed as dist
from torch import nn

from gradclip import Clipper, Norm
from ranks import on_ranks


@on_ranks(2)
def test_a_closure_that_raises_on_one_rank_raises_on_all():
    rank, parameter = dist.get_rank(), nn.Parameter(torch.zeros(1))
    optimizer = torch.optim.SGD([parameter], 1)
    clipper = Clipper(parameter, Norm(1), sharded_over=dist.group.WORLD)

    def closure(fails):
        optimizer.zero_grad()
        if fails and rank == 1:
            raise KeyError("labels")
        (parameter * (3 + rank)).backward()

    expected = (RuntimeError, "another rank") if rank == 0 else (KeyError, "labels")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with pytest.raises(expected[0], match=f"(?i){expected[1]}"):
            clipper.step(optimizer, closure=lambda: closure(fails=True))
    assert any("labels" in str(each.message) for each in caught) == (rank == 1)
    assert parameter.item() == 0
    report = clipper.step(optimizer, closure=lambda: closure(fails=False))
    assert (report.step, report.grad_norm) == (1, 5)
