"""What the tests of Lightning's Trainer, Fabric and DeepSpeed share."""

import json
import math
import warnings
from contextlib import contextmanager
from pathlib import Path

import torch

import gradclip
from exact import DEVICE
from training import SKIPS_THE_SPIKE

PACKAGE = Path(gradclip.__file__).parent
ONE_DEVICE = {"accelerator": DEVICE, "devices": 1}
QUIET = {**ONE_DEVICE, "max_epochs": 1, "log_every_n_steps": 1, "logger": False}
QUIET["use_distributed_sampler"] = False
QUIET |= dict.fromkeys(
    ["enable_progress_bar", "enable_model_summary", "enable_checkpointing"], False
)
# The framework's algorithm, the norm's order, and the rule.
WAYS_TO_CLIP = [
    ("norm", 2, None),
    ("norm", math.inf, None),
    ("value", 2, None),
    ("norm", 2, SKIPS_THE_SPIKE),
]


def wait_for_set_up():
    """Lightning's DDP fills the weights on one stream, and first reads them on another."""
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def loader(ready):
    return torch.utils.data.DataLoader(ready, batch_size=None)


def lines(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


@contextmanager
def our_warnings():
    """Afterwards, the list holds the text of each warning that gradclip gave."""
    texts = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield texts
    texts += [
        str(each.message)
        for each in caught
        if "gradclip" in str(each.message) or Path(each.filename).is_relative_to(PACKAGE)
    ]


class SharpnessAware(torch.optim.SGD):
    """Climbs along the caller's gradients, evaluates the closure there, and steps from below."""

    @torch.no_grad()
    def step(self, closure=None):
        parameters = [p for group in self.param_groups for p in group["params"]]
        norm = torch.nn.utils.get_total_norm([p.grad for p in parameters])
        climbs = [0.05 * p.grad / norm for p in parameters]
        torch._foreach_add_(parameters, climbs)
        self.zero_grad()
        with torch.enable_grad():
            closure()
        torch._foreach_sub_(parameters, climbs)
        super().step()
