"""One small training run that every framework repeats, and its plain, single-process reference.

The model and the batches are on `exact.DEVICE`. A data set and the reference are on the CPU.
"""

import math

import torch
from torch import nn

import papers
from exact import DEVICE

STEPS, BATCH, BAD_STEP, LIMIT, RATE = 6, 4, 2, 0.1, 0.5
SPIKE = 5  # Only the last step has a norm above this.
SKIPS_THE_SPIKE = f"skipabove({SPIKE}) + norm(auto)"


class Net(nn.Module):
    def __init__(self, device=DEVICE):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = nn.Linear(5, 6), nn.Linear(6, 3)
        self.to(device)

    def forward(self, x, labels):
        output = self.second(self.first(x.to(self.second.weight.dtype)).tanh())
        return {"loss": (output.float() - labels.float()).square().mean()}


def samples(steps=STEPS, bad=True):
    """One sample of step BAD_STEP is NaN. The last step is a spike."""
    generator = torch.Generator().manual_seed(1)
    x, labels = (torch.randn(steps * BATCH, n, generator=generator) for n in (5, 3))
    labels[-BATCH:] *= 20
    if bad:
        labels[BAD_STEP * BATCH + 1, 0] = math.nan
    return [{"x": a, "labels": b} for a, b in zip(x, labels, strict=True)]


def batches(rank=0, ranks=1, bad=True, device=DEVICE):
    return collated(samples(bad=bad)[rank::ranks], BATCH // ranks, device)


def collated(data, size, device=DEVICE):
    loader = torch.utils.data.DataLoader(data, size)
    return [{name: tensor.to(device) for name, tensor in batch.items()} for batch in loader]


def sgd(parameters, **options):
    return torch.optim.SGD(parameters, RATE, 0.9, **{"foreach": False, **options})


def reference(
    clip="norm", order=2, eps=1e-6, model=None, optimizer=sgd, bad=True, skip_above=math.inf
):
    """The norms, with None for one that is not finite, and the final weights."""
    model = model.cpu() if model else Net("cpu")
    parameters = [p for p in model.parameters() if p.requires_grad]
    stepper, norms, bites = optimizer(parameters), [], False
    for batch in batches(bad=bad, device="cpu"):
        model(**batch)["loss"].backward()
        grads = [p.grad for p in parameters]
        before = torch.cat([grad.flatten() for grad in grads])
        norm = torch.linalg.vector_norm(before.double(), order).item()
        norms.append(norm if math.isfinite(norm) else None)
        if math.isfinite(norm) and norm <= skip_above:
            if clip == "norm":
                torch._foreach_mul_(grads, min(1, LIMIT / (norm + eps)))
            elif clip is not None:
                (papers.value(LIMIT) if clip == "value" else clip)(grads, parameters)
            bites = bites or not torch.equal(before, torch.cat([grad.flatten() for grad in grads]))
            stepper.step()
        stepper.zero_grad()
    assert bites == (clip is not None)
    return norms, {name: p.detach() for name, p in model.named_parameters()}


def assert_matches(norms, weights, expected, tolerance=1e-4):
    assert [norm is None for norm in norms] == [norm is None for norm in expected[0]], norms
    assert all(norm is None or type(norm) is float for norm in norms), norms
    torch.testing.assert_close(
        ([n for n in norms if n is not None], [w.detach().float().cpu() for w in weights.values()]),
        ([n for n in expected[0] if n is not None], list(expected[1].values())),
        rtol=tolerance,
        atol=tolerance,
    )


def adaptive():
    """A rule whose state matters to the last step, and its formula."""
    return papers.pairs()["zclip"]
