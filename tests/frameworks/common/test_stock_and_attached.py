"""Attaching breaks nothing: with the same limit, a run ends with the stock framework's weights."""

import math
import tempfile
from functools import partial

import pytest
import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch.nn.utils import clip_grad_norm_

import accelerated
import gradclip
from exact import DEVICE
from models import gathered
from ranks import on_ranks
from training import LIMIT
from variations import (
    MIDDLE,
    VARIATIONS,
    assert_same_run,
    autocast_for,
    micro_batches,
    model_for,
    optimizers_for,
    scaler_for,
)

pytestmark = pytest.mark.any_device


def plain_torch(variation, attached):
    model, scaler = model_for(variation), scaler_for(variation)
    limit, optimizers = math.inf if variation == "limit off" else LIMIT, []

    def start(attach):
        state = [optimizer.state_dict() for optimizer in optimizers]
        optimizers[:] = optimizers_for(variation, model)
        if attach:
            gradclip.attach(optimizers if optimizers[1:] else optimizers[0], rule=f"norm({limit})")
        for optimizer, saved in zip(optimizers, state, strict=False):
            optimizer.load_state_dict(saved)
        return attach

    def backward(batches):
        for batch in batches:
            with autocast_for(variation):
                loss = model(**batch)["loss"]
            scaler.scale(loss).backward()
        if not clips_itself:
            for optimizer in optimizers:
                scaler.unscale_(optimizer)
            clip_grad_norm_(model.parameters(), limit)

    clips_itself = start(attached and variation != "resuming")
    for step, batches in enumerate(micro_batches(variation)):
        model.first.requires_grad_(variation != "unfreezing" or step >= MIDDLE)
        if (variation, step) == ("resuming", MIDDLE):
            clips_itself = start(attached)
        if variation == "closure":
            optimizers[0].step(partial(backward, batches))
        else:
            backward(batches)
            for optimizer in optimizers:
                scaler.step(optimizer)
            scaler.update()
        model.zero_grad()
    return gathered(model), scaler.get_scale()


@pytest.mark.parametrize("variation", VARIATIONS)
def test_optimizers(variation):
    assert_same_run(plain_torch, variation)


def accelerate(variation, attached):
    def start(attach):
        accelerated.reset("single")
        parts = 2 if variation == "accumulation" else 1
        accelerator = Accelerator(cpu=DEVICE == "cpu", gradient_accumulation_steps=parts)
        accelerated.use_scaler(accelerator, scaler_for(variation))
        if attach:
            gradclip.attach(accelerator)
        net = model_for(variation)
        return accelerator, *accelerator.prepare(net, *optimizers_for(variation, net))

    def backward(batch):
        accelerator.backward(model(**batch)["loss"])
        if accelerator.sync_gradients:
            trainable = [p for p in model.parameters() if p.requires_grad]
            norm = accelerator.clip_grad_norm_(trainable, math.inf if off else LIMIT)
            norms.append(norm.nan_to_num(-1, -1))

    accelerator, model, *optimizers = start(attached and variation != "resuming")
    off, norms, skips = variation == "limit off", [], []
    for step, batches in enumerate(micro_batches(variation)):
        model.first.requires_grad_(variation != "unfreezing" or step >= MIDDLE)
        if (variation, step) == ("resuming", MIDDLE):
            with tempfile.TemporaryDirectory() as folder:
                accelerator.save_state(folder)
                accelerator, model, *optimizers = start(attached)
                accelerator.load_state(folder)
        for batch in batches:
            with accelerator.accumulate(model):
                closure = partial(backward, batch) if variation == "closure" else backward(batch)
                for optimizer in optimizers:
                    optimizer.step(closure)
                    optimizer.zero_grad()
        skips.append(accelerator.optimizer_step_was_skipped)
    assert any(skips) == (variation == "mixed precision")
    return gathered(model), norms, skips, accelerator.scaler and accelerator.scaler.get_scale()


@pytest.mark.parametrize("variation", VARIATIONS)
def test_accelerate(variation):
    assert_same_run(accelerate, variation)


def fairscale(variation, attached):
    from fairscale.optim import OSS

    model, scaler, optimizers, norms = model_for(variation), scaler_for(variation), [], []

    def start(attach):
        parts = (model.first, model.second) if variation == "two optimizers" else (model,)
        optimizers[:] = [OSS(p.parameters(), torch.optim.SGD, lr=0.5, momentum=0.9) for p in parts]
        for optimizer in optimizers if attach else ():
            gradclip.attach(optimizer)

    def backward(batches):
        for batch in batches:  # Each rank has the whole batch, as after DDP's average.
            with autocast_for(variation):
                loss = model(**batch)["loss"]
            scaler.scale(loss).backward()
        for optimizer in optimizers if variation != "limit off" else ():
            scaler.unscale_(optimizer)
            norms.append(optimizer.clip_grad_norm(LIMIT).nan_to_num(-1, -1))

    start(attached and variation != "resuming")
    for step, batches in enumerate(micro_batches(variation)):
        if (variation, step) == ("unfreezing", MIDDLE):
            model.first.requires_grad_(True)
            optimizers[0].refresh_trainable()
            optimizers[0]._OSS__local_params = None  # Or it would clip only what it first did.
        if (variation, step) == ("resuming", MIDDLE):
            optimizers[0].consolidate_state_dict(-1)
            state = optimizers[0].state_dict(all_ranks=False)
            start(attached)
            optimizers[0].load_state_dict(state)
        if variation == "closure":
            optimizers[0].step(partial(backward, batches))
        else:
            backward(batches)
            for optimizer in optimizers:
                scaler.step(optimizer)
            scaler.update()
        model.zero_grad()
    assert optimizers[0].world_size == dist.get_world_size()
    return gathered(model), norms, scaler.get_scale()


@pytest.mark.parametrize("variation", VARIATIONS)
@on_ranks(2)
def test_fairscale(variation):
    # Its clip_grad_norm is not told of the scaler, so an overflow looks like any other infinity.
    assert_same_run(fairscale, variation, "skipped" if variation == "mixed precision" else None)
