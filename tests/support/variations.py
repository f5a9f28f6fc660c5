"""The ordinary variations of a run. Each framework runs them twice: stock, and attached."""

import warnings
from contextlib import contextmanager

import torch

from exact import DEVICE
from training import STEPS, Net, collated, samples, sgd

VARIATIONS = [
    "plain",
    "limit off",
    "accumulation",
    "mixed precision",
    "two optimizers",
    "closure",
    "unfreezing",
    "resuming",
]
MIDDLE = STEPS // 2  # The step before which a layer is unfrozen, or the run resumes.


def model_for(variation):
    model = Net()
    model.first.requires_grad_(variation != "unfreezing")
    return model


def optimizers_for(variation, model):
    if variation == "two optimizers":
        return [sgd(model.first.parameters()), torch.optim.Adam(model.second.parameters(), 0.1)]
    return [sgd(model.parameters())]


def scaler_for(variation):
    """Its first scale overflows in fp16, and it grows again, so that a miscount shows."""
    enabled = variation == "mixed precision"
    return torch.amp.GradScaler(DEVICE, init_scale=2.0**19, growth_interval=2, enabled=enabled)


def autocast_for(variation):
    return torch.autocast(DEVICE, torch.float16, enabled=variation == "mixed precision")


def micro_batches(variation):
    """Each step's list of batches. None has a NaN, which a stock framework would step on."""
    parts = 2 if variation == "accumulation" else 1
    loaded = collated(samples(bad=False), 4 // parts)
    return [loaded[step * parts : (step + 1) * parts] for step in range(STEPS)]


@contextmanager
def only_expected_warnings(variation, words=None):
    words = words or ("afresh" if variation == "resuming" else None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    ours = [str(each.message) for each in caught if "gradclip" in f"{each.filename}{each.message}"]
    assert len(ours) == bool(words) and all(words in message for message in ours), ours


def assert_same_run(run, variation, warning=None):
    """`run(variation, attached)` returns the weights, and whatever else must agree."""
    stock = run(variation, False)
    with only_expected_warnings(variation, warning):
        attached = run(variation, True)
    tolerance = 2e-3 if variation == "mixed precision" else 1e-5
    torch.testing.assert_close(attached, stock, rtol=tolerance, atol=tolerance)
    assert not torch.equal(stock[0]["first.weight"], Net().first.weight)
