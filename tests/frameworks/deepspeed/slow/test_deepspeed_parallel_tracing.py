"""`trace=` where DeepSpeed's ranks share a micro-batch: an origin, and no culprit."""

import math

import pytest
import torch.distributed as dist

import gradclip
from ranks import on_ranks
from zero_parallel import AutoTensor, Experts


@pytest.mark.parametrize("layout", ["experts", "tensor"])
@on_ranks(4, pool="deepspeed")
def test_a_nan_has_an_origin_and_no_culprit(layout):
    plain = Experts() if layout == "experts" else AutoTensor()
    engine = plain.engine(0)
    name, first = next(
        (name, module) for name, module in engine.module.named_modules() if module._parameters
    )
    if dist.get_rank() == 3:
        first.register_forward_hook(lambda module, args, output: output * math.nan)
    handle = gradclip.attach(engine, trace=True)
    plain.step(engine, 0)
    report, origin = handle.report.as_dict(), handle.report.origin
    assert not report.get("culprits") and "share micro-batches" in report["culprits_unknown"]
    assert (origin.phase, origin.rank) == ("forward", 3), str(origin)
    assert origin.module and f"{name}.".startswith(f"{origin.module}.")
