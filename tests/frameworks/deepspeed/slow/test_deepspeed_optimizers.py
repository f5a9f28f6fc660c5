"""DeepSpeed's own Adam, which it compiles on first use, in each of its wrappers."""

import importlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import gradclip
import zero
from ranks import on_ranks
from scripts import ROOT
from training import LIMIT, Net, assert_matches, batches, reference

# With a large eps, Adam's step depends on the gradients' size.
ADAM = {"lr": 0.5, "eps": 0.1, "weight_decay": 0.0}
BUILDERS = ("CPUAdamBuilder", "FusedAdamBuilder")
FOLDER = ROOT / "build" / "deepspeed"


def quick_builder(name):
    """It does not optimize, and joins its sources, so that torch's headers are parsed once."""
    os.environ.update(DS_ACCELERATOR="cpu", TORCH_EXTENSIONS_DIR=str(FOLDER))
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # ninja
    kind = getattr(importlib.import_module("deepspeed.ops.op_builder.cpu"), name)
    builder, source = kind(), FOLDER / f"{name}.cpp"
    if not source.exists():
        paths = map(builder.deepspeed_src_path, builder.sources())
        source.write_text("".join(f'#include "{path}"\n' for path in paths))
    kind.sources = lambda self: [str(source)]
    kind.cxx_args = lambda self: ["-O0", "-fopenmp", "-w"]
    return builder


@pytest.fixture(scope="module", autouse=True)
def compiled():
    """Beforehand, since the ranks have a time limit."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda each: each.load(), [quick_builder(name) for name in BUILDERS]))


def adam(parameters, idle_step):
    """Without ZeRO, DeepSpeed's fp16 wrapper makes Adam's state by a step with zero gradients."""
    optimizer = torch.optim.AdamW(parameters, **ADAM)
    if idle_step:
        for parameter in parameters:
            parameter.grad = torch.zeros_like(parameter)
        optimizer.step()
    return optimizer


@pytest.mark.parametrize("fp16", [False, True])
@pytest.mark.parametrize(
    ("stage", "kind"),
    [*((s, "FusedAdam") for s in (0, 2, 3)), *((s, "DeepSpeedCPUAdam") for s in (1, 2, 3))],
)
@on_ranks(2, pool="deepspeed")
def test_adam(stage, kind, fp16):
    import deepspeed

    for name in BUILDERS:
        quick_builder(name)
    options = {"gradient_clipping": LIMIT, "optimizer": {"type": "AdamW", "params": dict(ADAM)}}
    options.update({"fp16": zero.fp16()} if fp16 else {})
    config = zero.config(stage, offload="CPU" in kind, **options)
    engine = deepspeed.initialize(model=Net(), config=config)[0]
    assert type(engine.basic_optimizer).__name__ == kind
    handle, norms = gradclip.attach(engine), []
    for batch in batches(dist.get_rank(), 2):
        zero.backward(engine, engine(**batch)["loss"])
        engine.step()
        norms.append(handle.report.grad_norm)
    expected = reference(optimizer=partial(adam, idle_step=fp16 and stage == 0))
    assert_matches(norms, zero.weights(engine.module), expected, 0.005 if fp16 else 1e-4)
