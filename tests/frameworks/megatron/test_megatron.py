"""Megatron-Core on four ranks, against one process that has no gradclip in it."""

import contextlib
import copy
import functools
import re
import runpy

import pytest
import torch
import torch.distributed as dist

import gradclip
import rough_run
from exact import DEVICE
from ranks import assert_same_on_all_ranks, on_ranks
from rough_run import NAN, RULE, SPIKE, STEPS, assert_weights, lines_of, on_any_device, our_warnings
from scripts import ROOT

alone, together = on_ranks(1, pool="megatron"), on_ranks(4, pool="megatron")
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="Megatron offloads only from a GPU")
OFFLOAD = {
    "optimizer_cpu_offload": True,
    "optimizer_offload_fraction": 1.0,
    "use_precision_aware_optimizer": True,
    "dtype": torch.bfloat16,
}
LAYOUTS = {
    "tp+pp": {"tp": 2, "pp": 2},
    "four stages": {"pp": 4},
    "tp+distributed": {"tp": 2, "distributed": True, "overlap": True},
    "interleaved+distributed": {"pp": 2, "chunks": 2, "distributed": True},
    "two instances": {"distributed": True, "instances": 2},
    "ep": {"experts": True, "ep": 2},
    "ep+distributed": {"experts": True, "ep": 2, "distributed": True},
    "ep+pp+distributed": {"experts": True, "ep": 2, "pp": 2, "distributed": True},
    "ep+tp": {"experts": True, "ep": 2, "tp": 2},
    "ep across tp": {"experts": True, "ep": 4, "tp": 2, "expert_tp": 1, "distributed": True},
    "ep within tp": {"experts": True, "ep": 2, "tp": 2, "expert_tp": 1},
}


def start(layout=None, **settings):
    import megatron_runs  # Only the ranks import Megatron.

    return megatron_runs.Run(**LAYOUTS.get(layout, {}), **settings)


def attach(run, **options):
    return gradclip.attach(run.optimizer, model=run.model, **options)


def rough_steps(run, steps):
    results = []
    for step in steps:
        run.backward(step, loss_factor=1000 if step == SPIKE else 1)
        if step == NAN:
            run.spoil()
        results.append(run.optimizer.step())
    return results


def masters_of(run):
    """The float32 weights that this rank steps, wherever they are kept."""
    masters, optimizers = [], [run.optimizer]
    for each in optimizers:
        if hasattr(each, "chained_optimizers"):
            optimizers += each.chained_optimizers
        else:
            offloaded = getattr(each.optimizer, "param_to_inner_param", {})
            masters += [offloaded.get(p, p).detach().cpu().clone() for p in each.get_parameters()]
    return masters


def assert_follows_stock(ours, stock, tolerance=1e-5, of_norm=1e-4, **options):
    """Two clipped steps, with one in between that has a NaN and that the stock run leaves out."""
    handle = attach(ours, **options)
    with our_warnings() as warned:
        for step in (1, 2):
            expected, result = stock.step(step), ours.step(step)
            assert result[:2] == (True, pytest.approx(float(expected[1]), rel=of_norm))
            assert handle.report.clipped
            report = handle.report
            if step == 1:
                assert ours.step(step, loss_factor=torch.nan) == (False, None, None)
    assert len(warned) <= 1
    torch.testing.assert_close(masters_of(ours), masters_of(stock), rtol=0, atol=tolerance)
    return report


def assert_resumes(folder, **settings):
    """A run that is resumed after two steps takes the third as the one that was not."""
    whole, resumed = (start(clip_grad=0, **settings) for _ in range(2))
    handles = [attach(run, rule=RULE) for run in (whole, resumed)]
    with our_warnings() as warned:
        rough_steps(whole, (1, 2))
        whole.save(folder, "dp_reshardable")
        resumed.load(folder, "dp_reshardable")
        norms = [run.step(3)[1] for run in (whole, resumed)]
    assert not warned and norms[0] == norms[1]
    assert handles[0].state_dict() == handles[1].state_dict()
    torch.testing.assert_close(masters_of(resumed), masters_of(whole), rtol=0, atol=1e-6)


@alone
def write_references(folder):
    for experts in (False, True):
        stock, rough = start(experts=experts), start(experts=experts, clip_grad=0)
        stock_norms = [stock.step(step)[1] for step in (1, 2, 3)]
        formula = rough_run.Reference()
        for step in range(1, STEPS + 1):
            rough.backward(step)
            if not formula.skips(step, {name: p.main_grad for name, p in rough.named.items()}):
                rough.optimizer.step()
        results = {
            "stock_norms": stock_norms,
            "stock_weights": stock.weights(),
            "norms": formula.norms,
            "weights": rough.weights(),
        }
        torch.save(results, folder / f"{experts}.pt")


@pytest.fixture(scope="module")
def references(tmp_path_factory):
    folder = tmp_path_factory.mktemp("references")
    write_references(folder=folder)
    return folder


def reference(folder, layout=None):
    return torch.load(folder / f"{'experts' in LAYOUTS.get(layout, {})}.pt")


@pytest.mark.parametrize("layout", on_any_device(LAYOUTS, "tp+pp", "ep+distributed"))
@together
def test_a_layout(layout, references, tmp_path):
    expected = reference(references, layout)
    run = start(layout)
    with our_warnings() as warned:
        attach(run, check_replicas=3)
        norms = [run.step(step)[1] for step in (1, 2, 3)]
    assert not warned
    assert norms == pytest.approx(expected["stock_norms"], rel=1e-5)
    assert_same_on_all_ranks(norms)
    assert_weights(run.weights(), run.pieces_of(expected["stock_weights"]))

    run = start(layout, clip_grad=0)
    handle = attach(run, rule=RULE, per_parameter=True, log=tmp_path / "steps.jsonl")
    with our_warnings() as warned:
        results = rough_steps(run, range(1, STEPS + 1))
    assert [stepped for stepped, _, _ in results] == [True, True, False, False, True, True]
    assert results[SPIKE - 1][1] > 100 and results[NAN - 1][1] is None
    assert len(warned) <= 1
    assert_weights(run.weights(), run.pieces_of(expected["weights"]))
    names = set(run.named) - {"output_layer.weight"}
    rough_run.assert_norms(handle.report, expected["norms"][STEPS], names)
    lines = lines_of(tmp_path / "steps.jsonl", handle)
    assert [line.get("skip_reason") for line in lines] == rough_run.SKIP_REASONS


@pytest.mark.any_device
@pytest.mark.parametrize(
    ("layout", "dtype"),
    [("ep", torch.bfloat16), ("tp+pp", torch.float16), ("ep+distributed", torch.float16)],
    ids=str,
)
@together
def test_half_precision_gives_the_stock_run(layout, dtype):
    """In float16, the first steps overflow."""
    settings = {"initial_loss_scale": 2.0**20, "hysteresis": 1, "log_num_zeros_in_grad": True}
    stock, ours = (start(layout, dtype=dtype, lr=0.01, **settings) for _ in range(2))
    handle, stepped = attach(ours), []
    with our_warnings() as warned:
        while sum(stepped) < 2:
            expected, result = stock.step(len(stepped)), ours.step(len(stepped))
            # Stock Megatron lets the experts' loss scale drift from the one that it applies.
            first, *others = stock.optimizer.chained_optimizers
            for part in others if first.grad_scaler else ():
                part.grad_scaler.load_state_dict(first.grad_scaler.state_dict())
            assert result == (pytest.approx(expected, rel=1e-3) if expected[0] else expected)
            assert ours.optimizer.get_loss_scale() == stock.optimizer.get_loss_scale()
            assert handle.report.skip_reason == (None if result[0] else "overflow")
            stepped.append(result[0])
    assert not warned and all(stepped) == (dtype == torch.bfloat16)
    torch.testing.assert_close(masters_of(ours), masters_of(stock), rtol=0, atol=1e-5)


@pytest.mark.any_device
@needs_gpu
@pytest.mark.parametrize(
    "settings",
    [
        {"overlap_cpu_optimizer_d2h_h2d": True},
        {"optimizer_offload_fraction": 0.5, "reduction_settings": {"grad_reduce_in_fp32": False}},
    ],
    ids=["whole", "half, with bfloat16 gradients"],
)
@together
def test_the_offloaded_precision_aware_optimizer(settings):
    stock, ours = (start("tp+distributed", clip_grad=0.1, **OFFLOAD | settings) for _ in range(2))
    # Without Apex, Megatron takes the norm of bfloat16 gradients in bfloat16.
    assert_follows_stock(ours, stock, tolerance=3e-4, of_norm=1e-2)
    assert ours.optimizer.optimizer.cpu_optimizers


@pytest.mark.any_device
@needs_gpu
@alone
def test_resuming_with_offload(tmp_path):
    assert_resumes(tmp_path, distributed=True, **OFFLOAD)


@alone
def test_megatrons_own_check_for_nan():
    run = start(dtype=torch.bfloat16, reduction_settings={"check_for_nan_in_grad": True})
    with pytest.raises(RuntimeError, match="--no-check-for-nan-in-loss-and-grad"):
        attach(run)
    handle = attach(run, error_if_nonfinite=True)
    assert run.step(1)[0] and handle.report.clipped
    with our_warnings(), pytest.raises(RuntimeError, match="found NaN in local grad norm"):
        run.backward(2, loss_factor=torch.nan)


@alone
def test_the_recipe_for_slime(tmp_path):
    """slime calls the hook before each step, and asserts that the step has succeeded. A batch with
    a rare reward is a spike, which must be clipped and not skipped."""
    page, recipe = (ROOT / "docs/frameworks/megatron.md").read_text(), {}
    exec(re.search(r"## slime.*?```python\n(.*?)```", page, re.DOTALL)[1], recipe)
    run = start(dtype=torch.bfloat16, distributed=True, clip_grad=10.0)
    run.model[0].role = "actor"
    with our_warnings(), contextlib.chdir(tmp_path):
        for step, loss_factor in ((1, 1), (2, 1000), (3, 1)):
            recipe["before_step"](None, 0, step, run.model, run.optimizer, None)
            before = run.weights()
            run.backward(step, loss_factor)
            assert not run.optimizer.prepare_grads()
            its_own_norm = run.optimizer.get_grad_norm()
            assert run.optimizer.step()[:2] == (True, pytest.approx(its_own_norm, rel=1e-5))
            assert not all(map(torch.equal, before.values(), run.weights().values()))
        before = run.weights()
        run.backward(4, torch.nan)
        assert run.optimizer.step()[0]
        assert all(map(torch.equal, before.values(), run.weights().values()))
    lines = lines_of(tmp_path / "actor.jsonl", run.optimizer.clip_handle)
    assert [line.get("skip_reason") for line in lines] == [None, None, None, "nonfinite"]
    assert [(line["limit"], line["clipped"]) for line in lines[:2]] == [(10, False), (10, True)]


@together
def test_frozen_stages():
    """The middle stages then have an optimizer without parameters."""
    frozen = r"layers\.[12]\.|position"
    stock, ours = (start("four stages", frozen=frozen) for _ in range(2))
    attach(ours, per_parameter=True)
    for step in (1, 2):
        assert ours.step(step) == pytest.approx(stock.step(step))
    assert_weights(ours.weights(), stock.weights())


@alone
def test_a_rules_skip_leaves_the_loss_scale():
    run = start(dtype=torch.float16, initial_loss_scale=16.0, hysteresis=1, clip_grad=0)
    handle, before = attach(run, rule=gradclip.SkipAbove(10)), run.weights()
    handle.fields.update(trainer_step=7)
    with pytest.warns(UserWarning, match="SkipAbove"):
        assert run.step(1, loss_factor=20)[0] is False
    assert handle.report.as_dict()["fields"] == {"trainer_step": 7}
    assert (handle.report.skip_reason, run.optimizer.get_loss_scale()) == ("SkipAbove", 16)
    assert_weights(run.weights(), before, tolerance=0)


@pytest.mark.parametrize(
    ("before", "after", "sharding"),
    [
        ("interleaved+distributed", "interleaved+distributed", "dp_reshardable"),
        ("tp+pp", "four stages", None),
        ("ep+distributed", "ep across tp", "fully_reshardable"),
    ],
)
@together
def test_resuming_from_a_distributed_checkpoint(before, after, sharding, references, tmp_path):
    with our_warnings() as warned:
        run = start(before, clip_grad=0)
        attach(run, rule=RULE)
        rough_steps(run, (1, 2, 3))
        run.save(tmp_path, sharding)
        run = start(after, clip_grad=0)
        attach(run, rule=RULE)
        run.load(tmp_path, sharding)
        rough_steps(run, (4, 5, 6))
    assert not any("afresh" in each for each in warned)
    assert_weights(run.weights(), run.pieces_of(reference(references, after)["weights"]))


@pytest.mark.parametrize("layout", ["tp+pp", "ep"])
@together
def test_resuming_from_each_ranks_own_state(layout, references):
    first, second = start(layout, clip_grad=0), start(layout, clip_grad=0)
    with our_warnings():
        for run in (first, second):
            attach(run, rule=RULE)
        rough_steps(first, (1, 2, 3))
        second.model[0].load_state_dict(first.model[0].state_dict())
        second.optimizer.load_state_dict(copy.deepcopy(first.optimizer.state_dict()))
        rough_steps(second, (4, 5, 6))
    assert_weights(second.weights(), second.pieces_of(reference(references, layout)["weights"]))


@pytest.mark.parametrize("bare", [False, True], ids=["chained", "bare"])
@alone
def test_checkpoints_pass_between_stock_and_attached_runs(bare, references, tmp_path):
    for step, attached in ((1, False), (2, True), (3, False)):
        run = start(distributed=True)
        if bare:
            (run.optimizer,) = run.optimizer.chained_optimizers
        if attached:
            gradclip.attach(run.optimizer)  # The distributed optimizer knows its model.
        if step > 1:
            with our_warnings():
                run.load(tmp_path / str(step - 1), "dp_reshardable")
        run.step(step)
        run.save(tmp_path / str(step), "dp_reshardable")
    assert_weights(run.weights(), reference(references)["stock_weights"])


@together
def test_both_copies_of_a_tied_embedding_are_in_one_group():
    run = start("tp+pp")
    attach(run, groups=[{"params": "embedding.word*", "rule": gradclip.Norm(0.01)}])
    run.step(1)
    weights = run.weights()
    tied = weights.get("output_layer.weight", weights.get("embedding.word_embeddings.weight"))
    copies = [None] * 4
    dist.all_gather_object(copies, tied.tolist())
    assert copies[0] == copies[2] != copies[1] == copies[3]


@pytest.mark.parametrize("layout", ["ep", "two instances"])
@together
def test_check_replicas_finds_a_data_parallel_copy_that_differs(layout):
    run = start(layout)
    handle = attach(run, check_replicas=1)
    run.backward(1)
    if dist.get_rank() == 3:
        run.model[0].buffers[0].grad_data.mul_(1 + 1e-5)
    with our_warnings():
        run.optimizer.step()
    if dist.get_rank() in (1, 3):
        assert any(3 in each["ranks"] for each in handle.report.as_dict()["replica_mismatches"])


@together
def test_agc_needs_whole_rows():
    run = start("tp+pp", clip_grad=0)
    with pytest.raises(ValueError, match="AGC"):
        attach(run, rule="agc")
    run = start("four stages", clip_grad=0)
    handle = attach(run, rule="agc")
    assert run.step(1)[0] and handle.report.clipped


@alone
def test_refusals_and_detaching(references):
    run, other = start(), start()
    for model in (None, run.model[0].module):
        with pytest.raises(ValueError, match="needs model="):
            gradclip.attach(run.optimizer, model=model)
    with pytest.raises(ValueError, match="pass all of its chunks"):
        gradclip.attach(run.optimizer, model=other.model)
    with pytest.raises(RuntimeError, match="two parameters named"):
        gradclip.attach(run.optimizer, model=run.model + other.model)
    with pytest.MonkeyPatch.context() as patch:
        # Megatron itself refuses this setting where Transformer Engine is missing.
        patch.setattr(run.optimizer.config, "use_precision_aware_optimizer", True)
        with pytest.raises(RuntimeError, match="Add --optimizer-cpu-offload"):
            attach(run)
    for version in ("0.12.3", "0.22.0"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("megatron.core.__version__", version)
            with pytest.raises(RuntimeError, match=r"megatron-core 0\.13 to 0\.21"):
                attach(run)
            attach(run, check_version=False).detach()
    other.optimizer.step = functools.partial(other.optimizer.step)
    with pytest.raises(RuntimeError, match="Attach first"):
        attach(other)

    class Own(type(run.optimizer)):
        def step(self):
            return super().step()

    with pytest.raises(RuntimeError, match="Own, which has a step of its own"):
        gradclip.attach(Own(run.optimizer.chained_optimizers), model=run.model)
    handle = attach(run, rule="norm(0.001)")
    handle.detach()
    assert [run.step(step)[1] for step in (1, 2, 3)] == reference(references)["stock_norms"]
    assert "gradclip" not in run.optimizer.state_dict()


@together
def test_the_example():
    import megatron_runs

    megatron_runs.forget_layout()
    example = runpy.run_path(ROOT / "examples/frameworks/with_megatron.py")
    handle = example["train"]()
    assert handle.report.clipped
    assert_same_on_all_ranks(handle.report.grad_norm)
