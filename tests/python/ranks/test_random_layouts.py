"""A random layout on four ranks, with a part of its description left out or misstated."""

import random

import pytest
import torch
import torch.distributed as dist
from test_layouts import placed
from torch.distributed.tensor import Replicate, Shard

from exact import exact_norm
from gradclip import Clipper, Norm, clip_grad_norm_
from layout_checks import drawn, parameter, refusals
from ranks import mesh, on_ranks

# Along the outer dimension of a 2 x 2 mesh all tensors are alike; along the inner, each has its
# way.
OUTER = ("copies", "stages", "terms")
INNER = ("copy", "by hand", "Shard", "Replicate")


class RandomLayout:
    def __init__(self, seed):
        self.choose = random.Random(seed)
        self.seed, self.grid = seed, mesh(2, 2)
        self.outer = self.choose.choice(OUTER)
        self.inner = self.choose.choices(INNER, k=self.choose.randint(1, 4))
        self.parameters = [self._tensor(kind, torch.zeros(6)) for kind in self.inner]

    def _tensor(self, kind, values):
        if kind in ("Shard", "Replicate"):
            return placed(values, self.grid["b"], Shard(0) if kind == "Shard" else Replicate())
        tensor = parameter(3 if kind == "by hand" else 6)
        tensor.grad = values.chunk(2)[dist.get_rank() % 2] if kind == "by hand" else values
        return tensor

    def backward(self, step):
        """Sets the gradients, and returns their true norm."""
        whole = []
        for i, kind in enumerate(self.inner):
            rows = [drawn(self.seed, step, i, row * (self.outer != "copies")) for row in (0, 1)]
            self.parameters[i].grad = self._tensor(kind, rows[dist.get_rank() // 2].clone()).grad
            whole += rows if self.outer == "stages" else [sum(rows) / 2]
        return exact_norm(whole)

    def keywords(self, outer, by_hand):
        mapping = {self.parameters[i]: self.grid["b"] for i in by_hand}
        named = [self.grid["a"]] * (outer == "stages") + [mapping] * bool(mapping)
        averaged = self.grid["a"] if outer == "terms" else None
        return {"sharded_over": named or None, "averaged_over": averaged}

    def descriptions(self):
        """The true one, and one with a mistake."""
        by_hand = {i for i, kind in enumerate(self.inner) if kind == "by hand"}
        plain = [i for i, kind in enumerate(self.inner) if kind in ("copy", "by hand")]
        # Terms that are called stages are a sound layout, only of another model. So is the reverse.
        others = OUTER[1:] if self.outer == "copies" else ["copies"]
        mistakes = [(outer, by_hand) for outer in others]
        mistakes += [(self.outer, by_hand - {i}) for i in by_hand]
        if not by_hand:  # Beside true pieces, one that is equal on all ranks may be one too.
            mistakes += [(self.outer, {i}) for i in plain]
        return self.keywords(self.outer, by_hand), self.keywords(*self.choose.choice(mistakes))


def run(layout, keywords, steps):
    """Returns whether each norm was true, and the refusal if there was one."""
    clipper, are_true = Clipper(layout.parameters, Norm(1), **keywords), []

    def step(number):
        true_norm = layout.backward(number)
        if layout.seed % 2:
            norm = clipper.clip().grad_norm
        else:
            norm = clip_grad_norm_(layout.parameters, 1, **keywords).item()
        are_true.append(norm == true_norm)

    refusal = refusals(step, steps)
    return all(are_true), refusal


@pytest.mark.parametrize("first_seed", [0, 20, 40])
@on_ranks(4)
def test_the_true_norm_or_a_refusal(first_seed):
    for seed in range(first_seed, first_seed + 20):
        layout = RandomLayout(seed)
        assert run(layout, layout.descriptions()[0], steps=4) == (True, ""), seed
        layout = RandomLayout(seed)
        all_true, refusal = run(layout, layout.descriptions()[1], steps=5)
        assert all_true or "nothing was clipped" in refusal.lower(), seed
