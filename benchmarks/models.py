"""Whole models with heavy-tailed gradients: each way to clip a step, beside torch's same work."""

import json
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import torch
from torch import nn
from torch.amp import GradScaler

import gradclip
from benchmarks.scaling import IdleOptimizer
from gradclip import Clipper, Norm, _native
from gradclip._cli.bench.timing import (
    Call,
    Workload,
    in_turn,
    paired,
    print_header,
    print_row,
    wall_time,
)

LIMITS = {"under the limit": 1e6, "clipping": 1e-6}


class Model(NamedTuple):
    make: Callable[[], nn.Module]
    rounds: int  # This multiplies the number of rounds. Short times need many.


def _policy_network() -> nn.Module:
    return nn.Sequential(
        nn.Linear(17, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 6)
    )


def _resnet() -> nn.Module:
    model: nn.Module = import_module("torchvision.models").resnet50()
    return model


def _experts() -> nn.Module:
    """Returns 16 layers of 64 experts, with three matrices in each expert."""

    def expert() -> nn.Module:
        return nn.Sequential(*(nn.Linear(64, 128, bias=False) for _ in range(3)))

    return nn.ModuleList(nn.ModuleList(expert() for _ in range(64)) for _ in range(16))


MODELS = {
    "Policy network": Model(_policy_network, rounds=50),
    "ResNet-50": Model(_resnet, rounds=2),
    "3,072 expert matrices": Model(_experts, rounds=1),
}


def _new_scaler() -> GradScaler:
    scaler = GradScaler("cpu", init_scale=2.0, growth_interval=2**30)
    scaler.scale(torch.ones(()))
    return scaler


def _clip_and_log_with_torch(layers: dict[str, list[Any]], limit: float, log: TextIO) -> None:
    """Takes each layer's norm and the global norm in one read, clips, and writes a line of JSON."""
    norms = [nn.utils.get_total_norm([each.grad for each in layer]) for layer in layers.values()]
    total = torch.stack(norms).norm()
    nn.utils.clip_grads_with_norm_(chain(*layers.values()), limit, total)
    line = {"grad_norm": total.item(), "layers": dict(zip(layers, map(float, norms), strict=True))}
    print(json.dumps(line), file=log, flush=True)


def _contenders(model: nn.Module, limit: float, log: Path, torchs_log: TextIO) -> dict[str, Call]:
    """Each contender ends with the step of an optimizer that does nothing."""
    optimizer = IdleOptimizer(model.parameters(), {})
    attached = IdleOptimizer(model.parameters(), {})
    gradclip.attach(attached, rule=Norm(limit))
    by_hand = Clipper(model, Norm(limit))
    scaler = _new_scaler()
    layers = {name: list(layer.parameters()) for name, layer in model.named_children()}
    layers = {name: parameters for name, parameters in layers.items() if parameters}

    def with_function(package: Any) -> None:
        package.clip_grad_norm_(model.parameters(), limit)
        optimizer.step()

    def clip_and_step() -> None:
        if not by_hand.clip().skipped:
            optimizer.step()

    def torch_with_scaler() -> None:
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), limit)
        scaler.step(optimizer)
        scaler.update()

    def torch_with_log() -> None:
        _clip_and_log_with_torch(layers, limit, torchs_log)
        optimizer.step()

    return {
        "torch": partial(with_function, nn.utils),
        "torch, scaler": torch_with_scaler,
        "torch, layers and log": torch_with_log,
        "step alone": optimizer.step,
        "function": partial(with_function, gradclip),
        "`Clipper.step`": partial(Clipper(model, Norm(limit)).step, optimizer),
        "`clip`": clip_and_step,
        "`attach`": attached.step,
        "scaler": partial(Clipper(model, Norm(limit)).step, optimizer, scaler=_new_scaler()),
        "layers and log": partial(Clipper(model, Norm(limit), layers=1, log=log).step, optimizer),
    }


def measure(name: str, rounds: int) -> Iterator[dict[str, Any]]:
    """Yields one row for each limit, with the seconds that each contender adds to the step."""
    model = MODELS[name].make()
    parameters = list(model.parameters())
    work = Workload([each.shape for each in parameters], torch.float32, heavy_tailed=True)

    def backward() -> None:
        """Leaves new gradients that Python has not seen yet, as a training step does."""
        model.zero_grad()
        torch.autograd.backward(parameters, work.grads)

    def time_step(call: Call) -> float:
        """Times a step that follows one of its own kind, whichever contender ran before."""
        call()
        backward()
        return wall_time(call)

    def time_floor(*, writes: bool) -> float:
        floor = _native.Floor([parameter.grad for parameter in parameters])
        return wall_time(partial(floor.touch, read=True, rewrite=writes))

    for case, limit in LIMITS.items():
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w") as torchs_log:
            contenders = _contenders(model, limit, Path(folder, "steps.jsonl"), torchs_log)
            timers = {name: partial(time_step, call) for name, call in contenders.items()}
            timers["floor"] = partial(time_floor, writes=case == "clipping")
            turns = rounds * MODELS[name].rounds
            seconds = paired(in_turn(timers, backward, turns, lambda timer: timer()))
        step, least = seconds.pop("step alone"), seconds.pop("floor")
        added = {call: time - step for call, time in seconds.items()}
        yield {"model": name, "case": case, "floor": least, **added}


def run(rounds: int) -> Iterator[dict[str, Any]]:
    calls = ("function", "`Clipper.step`", "`clip`", "`attach`", "scaler", "layers and log")
    print_header("model", "case", "floor, ms", "torch, ms", *(f"× faster: {c}" for c in calls))
    for name in MODELS:
        for row in measure(name, rounds):
            peers = {call: row.get(f"torch, {call}", row["torch"]) for call in calls}
            times = (f"{1e3 * row[each]:.3f}" for each in ("floor", "torch"))
            print_row(name, row["case"], *times, *(peers[call] / row[call] for call in calls))
            yield row
