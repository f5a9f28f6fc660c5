"""TorchRec's clipping optimizer, stock beside attached, on the CPU and on CUDA."""

import pytest
from torchrec.optim import KeyedOptimizerWrapper
from torchrec.optim.clipping import GradientClipping, GradientClippingOptimizer

from side_by_side import CASES, assert_as_stock
from training import LIMIT, Net

pytestmark = [pytest.mark.any_device, pytest.mark.filterwarnings("ignore:gradclip skipped")]


def torchrec(run):
    model, scaler = Net(), run.scaler
    keyed = KeyedOptimizerWrapper(dict(model.named_parameters()), run.optimizer)
    optimizer = GradientClippingOptimizer(keyed, GradientClipping.NORM, LIMIT)
    run.attach(optimizer)
    for batch in run.batches:
        with run.autocast():
            loss = model(**batch)["loss"]
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        run.end_step()
    return model


@pytest.mark.parametrize("case", CASES)
def test_as_stock(case):
    assert_as_stock(torchrec, CASES[case], added_waits=2)
