"""Random sequences of calls, beside a model of them in plain torch.

After every move the weights equal the model's; or the call has raised on all ranks, and nothing has
moved. Ranks make the same calls to gradclip, and otherwise act differently.
"""

import copy
import json
import math
import random
import warnings

import pytest
import torch
import torch.distributed as dist
from torch import nn

from gradclip import Clipper, Norm, Value
from ranks import on_ranks

RULES = [Norm(1), [Norm(2), Value(0.5)]]
MOVES = ["backward", "edit", "clip", "step"] * 2 + ["fail", "copy", "step by hand"]


def total(value):
    value = torch.tensor(float(value), dtype=torch.float64)
    if dist.is_initialized():
        dist.all_reduce(value)
    return value.item()


class Model:
    """One optimizer's parameters, with their true, unscaled gradients."""

    def __init__(self, limit, clamp):
        self.weights = torch.zeros(2, 3, dtype=torch.float64)
        self.grads = torch.zeros_like(self.weights)
        self.limit, self.clamp = limit, clamp
        self.steps, self.open, self.scale = 0, False, None  # `scale` is the one in memory.

    def clip(self, counts):
        self.steps += counts
        self.open, self.scale = True, 1
        norm = total(self.grads.square().sum()) ** 0.5
        if math.isfinite(norm):
            self.grads.mul_(min(1, self.limit / (norm + 1e-6))).clamp_(-self.clamp, self.clamp)
        return math.isfinite(norm)

    def step(self):
        finite = self.clip(counts=not self.open)
        self.weights -= self.grads if finite else 0
        self.open = False
        return finite


class World:
    def __init__(self, seed):
        self.together = random.Random(seed)
        self.alone = random.Random(f"{seed} {dist.get_rank() if dist.is_initialized() else 0}")
        self.parameters = [[nn.Parameter(torch.zeros(3)) for _ in range(2)] for _ in RULES]
        self.optimizers = [torch.optim.SGD(ps, 1, fused=seed % 4 < 2) for ps in self.parameters]
        self.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**20, enabled=seed % 2 == 1)
        self.scaler.scale(torch.ones(()))
        self.clippers = [self.new_clipper(k) for k in range(len(RULES))]
        self.models = [Model(1, math.inf), Model(2, 0.5)]

    def new_clipper(self, k):
        group = dist.group.WORLD if dist.is_initialized() else None
        return Clipper(self.parameters[k], RULES[k], sharded_over=group, max_skips=None)

    def values(self):
        size = self.alone.choice([0.01, 0.3, 1, 1e4] * 6 + [math.inf, math.nan])
        return torch.tensor([self.alone.uniform(-1, 1) * size for _ in range(3)])

    def backward(self, k):
        """Returns whether it has added to gradients that were already unscaled."""
        i, values = self.alone.randrange(2), self.values()
        if not self.parameters[k][i].requires_grad or self.alone.random() < 0.2:
            return False
        self.scaler.scale((self.parameters[k][i] * values).sum()).backward()
        self.models[k].grads[i] += values
        return self.scaler.is_enabled() and self.models[k].open

    def edit(self, k):
        i, values, model = self.alone.randrange(2), self.values(), self.models[k]
        parameter = self.parameters[k][i]
        how = self.alone.choice(["copy", "swap memory", "replace", "drop", ""])
        if how == "copy" and parameter.grad is not None:
            parameter.grad.copy_(values * model.scale)
        elif how == "swap memory" and parameter.grad is not None:
            parameter.grad.data = values * model.scale
        elif how == "replace":
            parameter.grad = values * model.scale
        elif how == "drop":
            parameter.grad, values = None, 0
        else:
            return
        model.grads[i] = values

    def fail(self, k):
        """One rank passes a bad field. All raise, and the step goes on as if nothing had been."""
        is_mine = not dist.is_initialized() or dist.get_rank() == self.together.randrange(2)
        fields = {"batch": object() if is_mine else 1}
        with pytest.raises((TypeError, RuntimeError), match=r"The field|another rank"):
            self.clippers[k].step(self.optimizers[k], scaler=self.scaler, fields=fields)

    def step_by_hand(self, k):
        """Without a scaler: clip(), and then the optimizer's own step."""
        report, model = self.clippers[k].clip(self.optimizers[k]), self.models[k]
        assert (not report.skipped, report.step) == (model.clip(counts=1), model.steps)
        if not report.skipped:
            self.optimizers[k].step()
            model.weights -= model.grads
        if report.skipped or not total(model.grads.abs().sum()):  # No weight shows that it ended.
            self.clippers[k].prepare(same_step=True).close()

    def reload(self, k):
        if dist.is_initialized() or self.together.random() < 0.5:
            state = json.loads(json.dumps(self.clippers[k].state_dict()))
            self.clippers[k] = self.new_clipper(k)
            self.clippers[k].load_state_dict(state)
        else:
            names = ("parameters", "optimizers", "clippers", "scaler")
            vars(self).update(copy.deepcopy({name: vars(self)[name] for name in names}))

    def check(self):
        for parameters, model in zip(self.parameters, self.models, strict=True):
            torch.testing.assert_close(
                torch.stack(parameters).double(), model.weights, rtol=0, atol=1e-4
            )

    def episode(self):
        """From a first backward pass until both optimizers have stepped."""
        choose, scale, overflowed = self.together, self.scaler.get_scale(), False
        if choose.random() < 0.3:
            self.reload(choose.randrange(2))
        self.alone.choice(self.alone.choice(self.parameters)).requires_grad_(
            self.alone.random() < 0.7
        )
        for model, optimizer in zip(self.models, self.optimizers, strict=True):
            optimizer.zero_grad(set_to_none=self.alone.random() < 0.5)
            model.grads.zero_()
            model.scale, model.open = scale, False
        self.scaler.scale(torch.ones(()))
        for k in (0, 1, 0, 1):
            self.backward(k)
        waiting = [0, 1]
        while waiting:
            k, move = choose.choice(waiting), choose.choice(MOVES)
            model, call = self.models[k], getattr(self.clippers[k], move, None)
            # With a scaler, a backward pass belongs before any clip, or it is refused.
            late = self.scaler.is_enabled() and (len(waiting) < 2 or self.models[1 - k].open)
            if move == "edit":
                self.edit(k)
            elif move == "fail":
                self.fail(k)
            elif move == "copy" and not dist.is_initialized():
                copy.deepcopy(self.clippers[k]).clip()
            elif move == "step by hand" and not self.scaler.is_enabled():
                self.step_by_hand(k)
                waiting.remove(k)
            elif move == "backward" and not late and total(self.backward(k)):
                with pytest.raises(RuntimeError, match=r"added scaled|another rank"):
                    self.clippers[k].step(self.optimizers[k], scaler=self.scaler)
                self.scaler.update(scale)
                self.reload(k)
                return self.check()
            elif move == "clip":
                report = call(self.optimizers[k], scaler=self.scaler)
                assert (not report.skipped, report.step) == (model.clip(counts=1), model.steps)
            elif move == "step":
                report = call(self.optimizers[k], scaler=self.scaler)
                assert (not report.skipped, report.step) == (model.step(), model.steps)
                overflowed = overflowed or report.skipped
                waiting.remove(k)
            self.check()
        assert self.scaler.get_scale() == (
            scale / 2 if overflowed and self.scaler.is_enabled() else scale
        )


def run(seeds):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "gradclip (skipped|has found no)")
        for seed in seeds:
            world = World(seed)
            for _ in range(12):
                world.episode()


def test_in_one_process():
    run(range(40))


@on_ranks(2)
def test_on_two_ranks():
    run(range(8))
