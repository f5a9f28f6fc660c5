"""Training loops whose replicas would drift apart, or whose norm would be wrong, are refused."""

import warnings

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage
from torch.nn.parallel import DistributedDataParallel as DDP

import gradclip
from exact import DEVICE, exact_norm
from gradclip import Clipper, Norm, ZClip, clip_grad_norm_
from layout_checks import drawn, loss_on, network, own_batch, parameter, refusals
from ranks import assert_same_on_all_ranks, mesh, mine, on_ranks

pytestmark = pytest.mark.any_device
on_two_ranks = on_ranks(2, pool="wrong layouts")


def stepper(model, forward=None):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def step(number):
        optimizer.zero_grad()
        loss_on(forward or model, own_batch(number)).backward()
        clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()

    return step


def refusal_without_communication(step, steps=6):
    """Ranks meet only through the store, which the check does not take for communication."""
    store, rank, messages = dist.distributed_c10d._get_default_store(), dist.get_rank(), []
    run = (store.add(f"runs/{rank}", 1),)
    for number in range(steps):
        message = "-"
        try:
            step(number)
        except RuntimeError as error:
            message = str(error)
        store.set(f"{run}/{number}/{rank}", message)
        messages = [store.get(f"{run}/{number}/{each}").decode() for each in range(2)]
        if messages != ["-", "-"]:
            return "\n".join(messages)
    return ""


@on_two_ranks
def test_a_model_that_was_never_wrapped():
    message = refusals(stepper(network()))
    assert "Wrap the model in DistributedDataParallel" in message
    assert "GRADCLIP_CHECK_LAYOUT=0" in message.splitlines()[-1]


@on_two_ranks
def test_layers_that_are_unfrozen_under_ddp():
    model = network()
    model[0].requires_grad_(False)
    wrapped = DDP(model)
    model[0].requires_grad_(True)
    message = refusals(stepper(wrapped))
    assert "unfrozen" in message and "scope=" not in message


@on_two_ranks
def test_a_forward_pass_that_bypasses_ddp():
    wrapped = DDP(network())
    assert "model.module" in refusal_without_communication(stepper(wrapped, wrapped.module))


@on_two_ranks
def test_a_second_wrapped_model_is_checked_beside_a_confirmed_one():
    first, second = DDP(network()), DDP(network(outputs=2))
    steps = stepper(first), stepper(second, second.module)
    assert "norms differ" in refusals(lambda number: [step(number) for step in steps])


@on_two_ranks
def test_the_check_outlasts_a_warm_up():
    step = stepper(network())
    assert not refusal_without_communication(step, 10)
    assert "norms differ" in refusals(step)


@pytest.mark.parametrize("is_batched", [False, True])
@pytest.mark.parametrize("is_wrapped", [False, True])
@on_two_ranks
def test_equal_stages_that_only_send_and_receive(is_batched, is_wrapped):
    model = network()
    if is_wrapped:
        model = DDP(model, process_group=mesh(2, 1).get_group("b"))
    step, activations = stepper(model), torch.zeros(1, device=DEVICE)

    def exchange_and_step(number):
        operation = dist.P2POp(mine(dist.isend, dist.irecv), activations, mine(1, 0))
        if is_batched:
            dist.batch_isend_irecv([operation])[0].wait()
        else:
            operation.op(activations, operation.peer).wait()
        step(number)

    assert "pipeline stages" in refusal_without_communication(exchange_and_step)


@on_two_ranks
def test_collectives_in_a_group_of_one_rank_do_not_link_the_ranks():
    model = DDP(network(), process_group=mesh(2, 1).get_group("b"))
    mine(dist.send, dist.recv)(torch.zeros(1, device=DEVICE), mine(1, 0))
    assert not refusal_without_communication(stepper(model))


@on_two_ranks
def test_a_model_that_was_never_wrapped_in_a_loop_that_rarely_logs():
    step = stepper(network())

    def step_and_log(number):
        if number % 10 == 0:
            dist.all_reduce(torch.zeros(1, device=DEVICE))
        step(number)

    assert "Wrap the model" in refusal_without_communication(step_and_log, 32)


@pytest.mark.parametrize("frozen_steps", [4, 20])
@pytest.mark.parametrize("clips_twice", [False, True])
@on_two_ranks
def test_layers_that_are_unfrozen_in_the_middle_of_a_run(frozen_steps, clips_twice):
    model = network()
    model[0].requires_grad_(False)
    wrapped = DDP(model)
    train, clipper = stepper(wrapped), Clipper(wrapped, Norm(1))

    def step(number):
        train(number)
        if clips_twice:
            clipper.clip()

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "gradclip finds the norm pinned")
        assert not refusals(step, frozen_steps)
        model[0].requires_grad_(True)
        assert "unfrozen" in refusals(step, 19)


@on_two_ranks
def test_the_module_of_a_pipeline_stage_without_its_group():
    stage = PipelineStage(network(), dist.get_rank(), 2, torch.device(DEVICE))
    assert "PipelineStage" in refusal_without_communication(stepper(stage.submod))


@pytest.mark.parametrize("keeps_models", [False, True])
@on_two_ranks
def test_many_short_trials_do_not_silence_the_check(keeps_models):
    """Models that are dropped leave their ids to later ones."""
    kept = []
    for trial in range(300 if DEVICE == "cpu" else 40):
        weight = parameter()
        for number in range(1 + trial % 3):
            weight.grad = drawn(9, trial, number)
            clip_grad_norm_(weight, 1)
        kept += [weight] * keeps_models
    del weight
    weight = parameter()

    def step(number):
        weight.grad = drawn(number, dist.get_rank())
        clip_grad_norm_(weight, 1)

    assert "norms differ" in refusals(step, 6)


@on_two_ranks
def test_a_new_parameter_with_the_id_of_a_checked_one():
    weight = parameter()

    def step(number):
        weight.grad = drawn(number, seed)
        clip_grad_norm_(weight, 1)

    seed = 7
    assert not refusals(step, 8)
    torch.utils.swap_tensors(weight, parameter())
    seed = dist.get_rank()
    assert "norms differ" in refusals(step)


@on_two_ranks
def test_forty_unreduced_models_that_take_turns():
    weights = [parameter() for _ in range(40)]

    def step(number):
        for index, weight in enumerate(weights):
            weight.grad = drawn(number, index, dist.get_rank())
            clip_grad_norm_(weight, 1)

    assert "norms differ" in refusals(step)


def stages_with_a_tie(kind, has_tie, **options):
    """Returns a step, and the list to which it adds each norm with the true one."""
    model = nn.ParameterDict({"own": parameter((2, 3)), "embedding": parameter((4, 3))})
    layout = {"sharded_over": dist.group.WORLD}
    if options.get("is_named"):
        layout["replicated_over"] = {model["embedding"]: dist.group.WORLD}
    clipper, norms = Clipper(model, Norm(99), **layout), []

    def step(number):
        own = [drawn(number, rank, size=(2, 3)) for rank in range(dist.get_world_size())]
        tied = drawn(number, size=(4, 3))
        model["own"].grad = mine(*own)
        model["embedding"].grad = tied.clone() if has_tie else None
        norm = clipper.clip().norm if kind == "clipper" else clip_grad_norm_(model, 99, **layout)
        norms.append((norm.item(), exact_norm([*own, tied])))

    return step, norms


@pytest.mark.parametrize("kind", ["function", "clipper"])
@on_two_ranks
def test_a_tied_weight_that_is_not_named(kind):
    message = refusals(stages_with_a_tie(kind, has_tie=True)[0], 3)
    assert message.count("'embedding'") == message.count("replicated_over={weight: group}") == 2
    step, norms = stages_with_a_tie(kind, has_tie=True, is_named=True)
    assert not refusals(step, 8)
    assert all(norm == true for norm, true in norms)


@on_ranks(4, pool="wrong layouts")
def test_a_weight_that_is_tied_between_the_first_and_the_last_of_four_stages():
    step, _ = stages_with_a_tie("function", has_tie=dist.get_rank() in (0, 3))
    assert refusals(step, 3).count("tied across pipeline stages") == 4


@pytest.mark.parametrize("kind", ["traced", "bare optimizer", "after eight steps"])
@on_two_ranks
def test_join_is_refused_where_a_step_needs_every_rank(kind):
    model = DDP(network())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    options = {"rule": ZClip(), "model": model}
    if kind == "traced":
        options = {"rule": Norm(1), "model": model, "trace": True}
    elif kind == "bare optimizer":
        del options["model"]
    gradclip.attach(optimizer, **options)

    def train(steps):
        for number in range(steps):
            optimizer.zero_grad()
            loss_on(model, own_batch(number)).backward()
            optimizer.step()

    train(8 if kind == "after eight steps" else 0)
    with pytest.raises(RuntimeError, match="equally many batches"), model.join():
        train(mine(2, 4))
    assert_same_on_all_ranks(model.module[0].weight.tolist())


@on_two_ranks
def test_an_adaptive_rule_is_served_once_join_has_ended():
    model = DDP(network())
    with model.join():
        stepper(model)(0)
    loss_on(model, own_batch(1)).backward()
    assert Clipper(model, ZClip()).clip().grad_norm > 0
