"""The runs whose files are in stored/. tests/support/stored.py says what a run is.

They use only what the user docs of commit 8905399 show, and must stay as they are.
"""

import json
import pickle

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import (
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)

import gradclip
from stored import AFTER, BEFORE, LOG, RULE, SIZES

RATE = 0.25  # A power of two, so that a step has the same bits on any processor.


class Net(nn.Module):
    """Its gradients are `size` times fixed numbers, whatever its weights."""

    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(2, 2), nn.Linear(2, 2, bias=False)
        for parameter in self.parameters():
            nn.init.constant_(parameter, 0.5)

    def forward(self, size):
        loss = 0
        for i, parameter in enumerate(self.parameters()):
            ramp = torch.arange(1.0 + i, parameter.numel() + 1 + i).view(parameter.shape)
            loss = loss + (parameter * (ramp * size / 16)).sum()
        return {"loss": loss}


def sgd(model):
    return torch.optim.SGD(model.parameters(), RATE)


def take_steps(model, optimizer, steps, step=None, factor=1):
    for index in steps:
        optimizer.zero_grad()
        model(SIZES[index] * factor)["loss"].backward()
        if step is None:
            optimizer.step()
        else:
            step(index)


def take_clipper_steps(model, clipper, steps, factor=1):
    optimizer = sgd(model)

    def step(index):
        clipper.step(optimizer, fields={"batch": index, "source": f"wiki é{index}"})

    take_steps(model, optimizer, steps, step, factor)


class Remembering(gradclip.Rule):
    """A user's rule, with a tensor in its state."""

    def __init__(self):
        self.last = torch.ones(1)

    def limit(self, norm):
        limit, self.last = self.last.item(), torch.tensor([norm / 2])
        return limit

    def state_dict(self):
        return {"last": self.last}

    def load_state_dict(self, state):
        self.last = state["last"]


GROUPS = [
    {"params": "*.bias", "exempt": True},
    {"params": "head.*", "rule": "autoclip(50, 4) + value(0.25)", "name": "head"},
]
CLIPPERS = {
    "no_rule": {},
    "norm": {"rule": "norm(1)"},
    "value": {"rule": "value(0.25)"},
    "skipabove": {"rule": "skipabove(10)"},
    "skipspikes": {"rule": "skipspikes(window=4)"},
    "zclip": {"rule": "zclip(warmup_steps=2, max_norm=inf)"},
    "autoclip": {"rule": "autoclip(50, history=3)"},
    "agc": {"rule": "agc(0.25)"},
    "adagc": {"rule": "adagc(warmup_steps=2)"},
    "groups": {"rule": RULE, "groups": GROUPS, "per_parameter": True, "layers": 1, "name": "all"},
}


def clipper_in_json(folder, steps, **options):
    model = Net()
    clipper = gradclip.Clipper(model, log=folder / LOG, **options)
    if steps == AFTER:
        saved = json.loads((folder / "clipper.json").read_text())
        model.load_state_dict({name: torch.tensor(x) for name, x in saved["model"].items()})
        clipper.load_state_dict(saved["clipper"])
    take_clipper_steps(model, clipper, steps)
    if steps == BEFORE:
        weights = {name: weight.tolist() for name, weight in model.state_dict().items()}
        saved = {"model": weights, "clipper": clipper.state_dict()}
        (folder / "clipper.json").write_text(json.dumps(saved))
    return model.named_parameters(), clipper


def load_file(path, parts):
    for name, state in torch.load(path, weights_only=True).items():
        parts[name].load_state_dict(state)


def save_file(path, parts):
    torch.save({name: part.state_dict() for name, part in parts.items()}, path)


def load_dcp(path, parts):
    dcp.load(parts, checkpoint_id=path)


def save_dcp(path, parts):
    dcp.save(parts, checkpoint_id=path)


FILE, DCP = (load_file, save_file), (load_dcp, save_dcp)


def own_rule(folder, steps, storage):
    (load, save), model = storage, Net()
    clipper = gradclip.Clipper(model, [Remembering(), RULE], log=folder / LOG)
    parts = {"model": model, "clipper": clipper}
    if steps == AFTER:
        load(folder / "checkpoint", parts)
    take_clipper_steps(model, clipper, steps)
    if steps == BEFORE:
        save(folder / "checkpoint", parts)
    return model.named_parameters(), clipper


def attached_optimizer(folder, steps, storage):
    (load, save), model = storage, Net()
    optimizer = sgd(model)
    handle = gradclip.attach(optimizer, rule=RULE, model=model, log=folder / LOG)
    parts = {"model": model, "optimizer": optimizer}
    if steps == AFTER:
        load(folder / "checkpoint", parts)
    take_steps(model, optimizer, steps)
    if steps == BEFORE:
        save(folder / "checkpoint", parts)
    return model.named_parameters(), handle


def list_of_optimizers(folder, steps):
    model = Net()
    first, second = sgd(model.body), sgd(model.head)
    handle = gradclip.attach([first, second], rule=RULE, log=folder / LOG)
    parts = {"model": model, "first": first, "second": second}
    if steps == AFTER:
        load_file(folder / "checkpoint", parts)
    take_steps(model, model, steps, lambda index: (first.step(), second.step()))
    if steps == BEFORE:
        save_file(folder / "checkpoint", parts)
    return model.named_parameters(), handle


def pickled_clipper(folder, steps):
    """A pickle names its log by a full path, so this writes the reports itself."""
    if steps == AFTER:
        model, clipper = pickle.loads((folder / "run.pickle").read_bytes())
    else:
        model = Net()
        rules = [gradclip.ZClip(warmup_steps=2), gradclip.AdaGC(warmup_steps=2)]
        clipper = gradclip.Clipper(model, rules, groups=GROUPS, layers=1)
    optimizer = sgd(model)
    with (folder / LOG).open("a") as log:

        def step(index):
            print(json.dumps({"version": 1, **clipper.step(optimizer).as_dict()}), file=log)

        take_steps(model, optimizer, steps, step)
    if steps == BEFORE:
        (folder / "run.pickle").write_bytes(pickle.dumps((model, clipper)))
    return model.named_parameters(), clipper


def pickled_optimizer(folder, steps):
    """The copy has no handle, so this records the weights in place of the reports."""
    if steps == AFTER:
        model, optimizer = pickle.loads((folder / "run.pickle").read_bytes())
    else:
        model = Net()
        optimizer = sgd(model)
        rules = [gradclip.ZClip(warmup_steps=2), gradclip.AdaGC(warmup_steps=2)]
        gradclip.attach(optimizer, rule=rules, model=model)
    with (folder / LOG).open("a") as log:
        for index in steps:
            take_steps(model, optimizer, [index])
            print(json.dumps({"bias": model.body.bias.tolist()}), file=log)
    if steps == BEFORE:
        (folder / "run.pickle").write_bytes(pickle.dumps((model, optimizer)))
    return model.named_parameters(), optimizer


def stages(folder, steps, storage):
    """Two pipeline stages, whose parameters have the same names."""
    (load, save), model, rank = storage, Net(), dist.get_rank()
    clipper = gradclip.Clipper(
        model, RULE, sharded_over=dist.group.WORLD, layers=1, log=folder / LOG
    )
    parts = {f"stage{rank}": model, "clipper": clipper}
    path = folder / ("checkpoint" if storage is DCP else f"stage{rank}.pt")
    if steps == AFTER:
        load(path, parts)
    take_clipper_steps(model, clipper, steps, factor=1 + rank)
    if steps == BEFORE:
        save(path, parts)
    return model.named_parameters(), clipper


def replicas_that_differ(folder, steps):
    """For the log's `replica_mismatches`."""
    model, rank = Net(), dist.get_rank()
    clipper = gradclip.Clipper(model, check_replicas=1, log=folder / LOG)
    parts = {"model": model, "clipper": clipper}
    if steps == AFTER:
        load_file(folder / f"rank{rank}.pt", parts)
    for index in steps:
        take_clipper_steps(model, clipper, [index], factor=2 if (rank, index) == (1, 3) else 1)
    if steps == BEFORE:
        save_file(folder / f"rank{rank}.pt", parts)
    return model.named_parameters(), clipper


def fsdp2(folder, steps):
    """With torch's helpers, and so with the handle beside the optimizer."""
    from torch.distributed.fsdp import fully_shard

    from ranks import mesh

    model = fully_shard(Net(), mesh=mesh(2))
    optimizer = sgd(model)
    handle = gradclip.attach(optimizer, rule=RULE, model=model, log=folder / LOG)

    def state():
        model.zero_grad()
        of_optimizer = get_optimizer_state_dict(model, optimizer)
        return {"model": model, "optimizer": of_optimizer, "gradclip": handle}

    if steps == AFTER:
        load_dcp(folder / "checkpoint", loaded := state())
        set_optimizer_state_dict(model, optimizer, loaded["optimizer"])
    take_steps(model, optimizer, steps)
    if steps == BEFORE:
        save_dcp(folder / "checkpoint", state())
    return model.named_parameters(), handle
