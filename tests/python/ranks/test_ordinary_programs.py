"""Distributed programs that work with torch's `clip_grad_norm_` give the same result with ours.

Each program takes the function, and returns the modules or tensors that it has trained.
"""

import copy
import io
import math
import os
import pickle
from contextlib import nullcontext
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel as DDP

import gradclip
from exact import DEVICE
from layout_checks import drawn, loss_on, network, own_batch
from ranks import mesh, mine, on_ranks

pytestmark = pytest.mark.any_device
on_two_ranks = on_ranks(2, pool="ordinary programs")

LIMIT, STEPS = 0.1, 8
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def log_mean(value):
    """Averages a metric over the ranks, as training loops do in every step."""
    dist.all_reduce(value.detach().clone())


def average(tensors):
    for tensor in tensors:
        dist.all_reduce(tensor.data)
        tensor.data /= dist.get_world_size()


def update(clip, parameters, rate=0.3):
    parameters = list(parameters)
    clip(parameters, LIMIT)
    with torch.no_grad():
        for parameter in parameters:
            parameter -= rate * parameter.grad
            parameter.grad = None


def train(clip, model, steps, seed=0, logs=False, averages=False):
    for step in range(steps):
        loss = loss_on(model, own_batch(seed, step))
        loss.backward()
        if averages:
            average(each.grad for each in model.parameters())
        update(clip, model.parameters())
        if logs:
            log_mean(loss)


def attack(clip, model, inputs, delta, steps=5, logs=False):
    for _ in range(steps):
        loss = -loss_on(model, inputs + delta)
        (delta.grad,) = torch.autograd.grad(loss, delta)
        update(clip, [delta])
        if logs:
            log_mean(loss)
    return inputs + delta.detach()


@program
def adversarial_training(clip):
    model = DDP(network())
    for step in range(3):
        inputs = own_batch(step)
        delta = torch.zeros_like(inputs, requires_grad=True)
        loss_on(model, attack(clip, model.module, inputs, delta)).backward()
        update(clip, model.parameters())
    return [model]


@program
def adversarial_training_that_reduces_in_each_attack_step(clip):
    """As in FreeLB. The perturbation is a Parameter, and its length differs from rank to rank."""
    model = DDP(network())
    for step in range(3):
        inputs = own_batch(step)[: mine(2, 3)]
        delta = nn.Parameter(torch.zeros_like(inputs))
        for _ in range(5):
            loss_on(model, inputs + delta).backward()
            update(clip, [delta], rate=-0.3)
        update(clip, model.parameters())
    return [model]


@program
def free_adversarial_training_without_a_wrapper(clip):
    model, delta = network(), torch.zeros(3, 4, device=DEVICE, requires_grad=True)
    for step in range(STEPS):
        loss_on(model, own_batch(step) + delta).backward()
        update(clip, [delta], rate=-0.3)
        average(each.grad for each in model.parameters())
        update(clip, model.parameters())
    return [model, delta]


@program
def an_input_that_is_optimized_in_evaluation(clip):
    model = network().requires_grad_(False)
    inputs = own_batch(0)[: mine(2, 3)]
    return [attack(clip, model, inputs, torch.zeros_like(inputs, requires_grad=True), steps=12)]


@program
def an_input_that_is_optimized_after_training(clip):
    model = DDP(network())
    train(clip, model, 2)
    delta = nn.Parameter(torch.zeros(3, 4, device=DEVICE))
    return [model, attack(clip, model.module, own_batch(9), delta, STEPS, logs=True)]


def with_probe(clip, model, is_probed, clips_model=True):
    probe = network(seed=1, inputs=3)
    for step in range(STEPS):
        features = model(own_batch(step))
        if is_probed:
            loss_on(probe, features.detach()).backward()
            update(clip, probe.parameters())
        features.square().mean().backward()
        update(clip if clips_model else lambda *_: None, model.parameters())
    return [model, probe]


@program
def a_probe_on_each_rank(clip):
    return with_probe(clip, DDP(network()), is_probed=True)


@program
def a_probe_on_rank_0(clip):
    return with_probe(clip, DDP(network()), is_probed=dist.get_rank() == 0)


@program
def a_probe_beside_a_model_that_is_never_clipped(clip):
    return with_probe(clip, DDP(network()), is_probed=True, clips_model=False)


@program
def a_probe_beside_fsdp2(clip):
    return with_probe(clip, fully_shard(network(), mesh=mesh(2)), is_probed=True)


@program
def a_head_for_each_rank_that_ddp_ignores(clip):
    model = network(outputs=mine(2, 3))
    DDP._set_params_and_buffers_to_ignore_for_model(model, ["2.weight", "2.bias"])
    wrapped = DDP(model)
    for step in range(STEPS):
        loss_on(wrapped, own_batch(step)).backward()
        update(clip, model[0].parameters())
        update(clip, model[2].parameters())
    return [model]


@program
def a_copy_that_is_fine_tuned_in_validation(clip):
    model = DDP(network())
    train(clip, model, 50)
    tuned = [copy.deepcopy(model.module) for _ in range(2)]
    train(clip, tuned[0], STEPS, seed=1)
    train(clip, tuned[1], STEPS, seed=2, logs=True)
    train(clip, model, 2)
    return [model, *tuned]


@program
def a_copy_that_is_fine_tuned_beside_a_model_without_a_wrapper(clip):
    model = network()
    train(clip, model, STEPS, averages=True)
    tuned = copy.deepcopy(model)
    train(clip, tuned, STEPS, seed=1, logs=True)
    return [model, tuned]


@program
def one_layer_that_is_adapted_at_test_time(clip):
    model = DDP(network())
    train(clip, model, 3)
    for step in range(STEPS):
        loss_on(model.module, own_batch(9, step)).backward()
        update(clip, model.module[2].parameters())
    return [model]


@program
def a_warm_up_before_ddp(clip):
    model = network(seed=dist.get_rank())
    train(clip, model, 5)
    train(clip, DDP(model), STEPS, seed=1)
    return [model]


@program
def each_rank_measures_its_own_gradient(clip):
    model, norms = network(), []
    for step in range(STEPS):
        model.zero_grad()
        loss = loss_on(model, own_batch(step))
        loss.backward()
        norms.append(clip(model.parameters(), math.inf))
        log_mean(loss)
    return norms


@program
def a_gan(clip):
    generator, critic = DDP(network(outputs=4)), DDP(network(seed=1, outputs=1))
    for step in range(4):
        for inner in range(3):
            fake = generator.module(own_batch(step, inner)).detach()
            critic(torch.cat([fake, own_batch(9, step)])).mul(
                drawn(0, size=(6, 1))
            ).sum().backward()
            update(clip, critic.parameters())
        critic(generator(own_batch(step))).mean().backward()
        critic.zero_grad()
        update(clip, generator.parameters())
    return [generator, critic]


@program
def an_actor_and_a_critic_with_gradients_averaged_by_hand(clip):
    """As in CleanRL. Each rank also trains a curiosity model on its own episodes."""
    actor, critic, curiosity = network(), network(seed=1, outputs=1), network(seed=2)
    for step in range(STEPS):
        train(clip, curiosity, 1, seed=step)
        train(clip, actor, 1, seed=step, averages=True)
        train(clip, critic, 1, seed=step, averages=True)
    return [actor, critic, curiosity]


@program
def distillation_from_an_ema_teacher(clip):
    student = DDP(network())
    teacher = network(seed=1).requires_grad_(False)
    for step in range(STEPS):
        inputs = own_batch(step)
        (student(inputs) - teacher(inputs)).square().mean().backward()
        update(clip, student.parameters())
        for mean, weight in zip(teacher.parameters(), student.parameters(), strict=True):
            mean.lerp_(weight.detach(), 0.1)
    return [student, teacher]


def accumulating(clip, clips_each_micro_batch, logs):
    model = DDP(network())
    for step in range(3):
        for micro_batch in range(5):
            is_last = micro_batch == 4
            with nullcontext() if is_last else model.no_sync():
                loss = loss_on(model, own_batch(step, micro_batch))
                loss.backward()
            if logs:
                log_mean(loss)
            if clips_each_micro_batch and not is_last:
                clip(model.parameters(), LIMIT)
        update(clip, model.parameters())
    return [model]


@program
def accumulation_under_no_sync(clip):
    return accumulating(clip, clips_each_micro_batch=False, logs=True)


@program
def accumulation_with_a_clip_after_each_micro_batch(clip):
    return accumulating(clip, clips_each_micro_batch=True, logs=False)


@program
def accumulation_with_a_clip_and_a_log_after_each_micro_batch(clip):
    return accumulating(clip, clips_each_micro_batch=True, logs=True)


@program
def a_clip_for_each_sample(clip):
    """As in differentially private SGD."""
    model = network()
    for step in range(4):
        sums = [torch.zeros_like(each) for each in model.parameters()]
        for sample in own_batch(step):
            model.zero_grad()
            loss_on(model, sample).backward()
            clip(model.parameters(), LIMIT)
            torch._foreach_add_(sums, [each.grad for each in model.parameters()])
        average(sums)
        torch._foreach_sub_([each.data for each in model.parameters()], sums)
    return [model]


@program
def evaluation_with_gradients_on_rank_0(clip):
    model = DDP(network())
    for step in range(3):
        train(clip, model, 1, seed=step)
        if dist.get_rank() == 0:
            train(clip, copy.deepcopy(model.module), 4, seed=9)
        dist.barrier()
    return [model]


@program
def reptile(clip):
    model = network()
    for step in range(4):
        adapted = copy.deepcopy(model)
        train(clip, adapted, 4, seed=step)
        for weight, target in zip(model.parameters(), adapted.parameters(), strict=True):
            weight.grad = (weight - target).detach()
        average(each.grad for each in model.parameters())
        update(clip, model.parameters())
    return [model]


@program
def a_learning_rate_finder_on_each_rank(clip):
    model = network()
    saved = copy.deepcopy(model.state_dict())
    for step in range(20):
        loss_on(model, own_batch(step)).backward()
        update(clip, model.parameters(), rate=1e-3 * 1.4**step)
    model.load_state_dict(saved)
    train(clip, DDP(model), STEPS)
    return [model]


@program
def a_sweep_in_one_process(clip):
    models = []
    for trial in range(6):
        model = DDP(network(seed=trial, outputs=1 + trial % 2))
        train(clip, model, 1 + trial, seed=trial)
        models.append(model.module)
    return models


@program
def a_trial_on_each_rank(clip):
    model = network(seed=dist.get_rank())
    train(lambda parameters, limit: clip(parameters, limit * mine(1, 2)), model, STEPS)
    return [model]


@program
def federated_averaging(clip):
    model = network()
    for round_number in range(4):
        client = copy.deepcopy(model)
        train(clip, client, mine(3, 5), seed=round_number)
        average(client.parameters())
        model.load_state_dict(client.state_dict())
    return [model]


def local_sgd_with(clip, model, context=nullcontext):
    for round_number in range(4):
        with context():
            train(clip, model, 3, seed=round_number)
        average(model.parameters())
    return [model]


@program
def local_sgd(clip):
    return local_sgd_with(clip, network())


@program
def local_sgd_under_no_sync(clip):
    model = DDP(network())
    return local_sgd_with(clip, model, model.no_sync)


@program
def local_sgd_by_a_communication_hook(clip):
    model = DDP(network())
    model.register_comm_hook(None, noop_hook)
    return local_sgd_with(clip, model)


@program
def local_sgd_that_logs_between_its_averages(clip):
    model = network()
    for round_number in range(8):
        train(clip, model, 3, seed=round_number)
        log_mean(drawn(round_number))
        if round_number % 2:
            average(model.parameters())
    return [model]


@program
def layers_that_are_unfrozen_and_wrapped_again(clip):
    model = network()
    model[0].requires_grad_(False)
    for steps in (STEPS, 20):
        wrapped = DDP(model)
        optimizer = torch.optim.SGD(model.parameters(), 0.3)
        for step in range(steps):
            optimizer.zero_grad()
            loss_on(wrapped, own_batch(step)).backward()
            clip(model.parameters(), LIMIT)
            optimizer.step()
        del wrapped
        model.requires_grad_(True)
    return [model]


@program
def a_sharded_optimizer(clip):
    model = DDP(network())
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.3)
    for step in range(STEPS):
        optimizer.zero_grad()
        loss_on(model, own_batch(step)).backward()
        clip(model.parameters(), LIMIT)
        optimizer.step()
    return [model]


@program
def uneven_inputs_under_join(clip):
    model = DDP(network())
    with model.join():
        train(clip, model, mine(2, STEPS))
    return [model]


@program
def full_tensor_of_the_norm_under_fsdp2(clip):
    model, norms = fully_shard(network(), mesh=mesh(2)), []
    for step in range(3):
        loss_on(model, own_batch(step)).backward()
        norms.append(clip(model.parameters(), LIMIT).full_tensor())
        update(lambda *_: None, model.parameters())
    return [model, *norms]


def values_of(results):
    tensors = []
    for result in results:
        tensors += result.parameters() if isinstance(result, nn.Module) else [result]
    whole = [each.full_tensor() if hasattr(each, "device_mesh") else each for each in tensors]
    return [each.detach().cpu() for each in whole]


@pytest.mark.parametrize("name", PROGRAMS)
@on_two_ranks
def test_a_program_gives_what_it_does_with_torch(name):
    expected = values_of(PROGRAMS[name](torch.nn.utils.clip_grad_norm_))
    actual = values_of(PROGRAMS[name](gradclip.clip_grad_norm_))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


@on_two_ranks
def test_a_clip_before_the_all_reduce_and_a_clipper_after_it():
    expected, actual = network(), network()
    clipper = gradclip.Clipper(actual, gradclip.Norm(LIMIT))
    for model, clip, clip_again in (
        (expected, torch.nn.utils.clip_grad_norm_, torch.nn.utils.clip_grad_norm_),
        (actual, gradclip.clip_grad_norm_, lambda *_: clipper.clip()),
    ):
        for step in range(STEPS):
            loss_on(model, own_batch(step)).backward()
            clip(model.parameters(), 5 * LIMIT)
            average(each.grad for each in model.parameters())
            update(clip_again, model.parameters())
    torch.testing.assert_close(values_of([actual]), values_of([expected]))


@on_two_ranks
def test_the_check_can_be_turned_off():
    """These ranks communicate in every step and yet train apart, so they are refused otherwise."""
    with mock.patch.dict(os.environ, GRADCLIP_CHECK_LAYOUT="0"):
        models = [network(), network()]
        train(torch.nn.utils.clip_grad_norm_, models[0], STEPS, logs=True)
        train(gradclip.clip_grad_norm_, models[1], STEPS, logs=True)
    torch.testing.assert_close(values_of(models[1:]), values_of(models[:1]))


@on_two_ranks
def test_a_norm_with_full_tensor_is_still_a_plain_tensor():
    model = fully_shard(network(), mesh=mesh(2))
    loss_on(model, own_batch(0)).backward()
    for norm in (
        gradclip.get_total_norm([each.grad for each in model.parameters()], dtype=torch.float64),
        gradclip.clip_grad_norm_(model, LIMIT),
    ):
        plain = norm.detach().clone()
        assert type(norm) is torch.Tensor and norm.full_tensor() == norm.to_local() == plain
        assert (repr(norm), f"{norm:.3f}") == (repr(plain), f"{plain:.3f}")
        assert copy.deepcopy(norm) == plain and b"gradclip" not in pickle.dumps(norm)
        file = io.BytesIO()
        torch.save(norm, file)
        file.seek(0)
        assert torch.load(file, weights_only=True) == plain
