"""torchtitan's Trainer on four ranks, against one process that has no gradclip in it."""

import functools
import math
import runpy

import pytest
import torch
import torch.distributed as dist

import gradclip
import rough_run
from exact import exact_norm
from ranks import assert_same_on_all_ranks, on_ranks
from rough_run import NAN, RULE, SPIKE, STEPS, assert_weights, lines_of, on_any_device, our_warnings
from scripts import ROOT

alone, together = on_ranks(1, pool="torchtitan"), on_ranks(4, pool="torchtitan")
LAYOUTS = ["fsdp", "hsdp", "fsdp+tp", "fsdp+pp", "tp+interleaved", "fsdp+ep", "tp+ep", "pp+ep"]


def titan():
    import titan_runs  # Only the ranks import torchtitan.

    return titan_runs


def with_clipper(config, rule=None, **options):
    from gradclip.integrations.torchtitan import GradClip

    config.optim.gradient_clipper = GradClip.Config(rule=rule, options=options)
    return config


def rough_recipe(folder, layout, **settings):
    settings = {"steps": STEPS, "max_norm": math.inf, "experts": "ep" in layout, **settings}
    return titan().recipe(folder, layout, **settings)


@torch.no_grad()
def spoil(step, parameters):
    if step == SPIKE:
        torch._foreach_mul_([parameter.grad for parameter in parameters.values()], 1000)
    if step == NAN and dist.get_rank() == dist.get_world_size() - 1:
        grad = next(iter(parameters.values())).grad
        getattr(grad, "_local_tensor", grad).view(-1)[0] = math.nan


def column(trainer, name):
    return [metrics.get(name) for metrics in trainer.logged]


@alone
def write_references(folder):
    for experts in (False, True):
        with titan().built(titan().recipe(folder, experts=experts)) as stock:
            stock.train()
        formula = rough_run.Reference()
        with titan().built(rough_recipe(folder, "single", experts=experts)) as rough:
            titan().before_each_update(
                rough,
                lambda step, parameters, formula=formula: formula.skips(
                    step, {name: p.grad._local_tensor for name, p in parameters.items()}
                ),
            )
            rough.train()
        results = {
            "stock_norms": column(stock, "grad_norm"),
            "stock_weights": titan().weights(stock),
            "norms": formula.norms,
            "losses": column(rough, "loss_metrics/global_avg_loss"),
            "weights": titan().weights(rough),
        }
        torch.save(results, folder / f"{experts}.pt")


@pytest.fixture(scope="module")
def references(tmp_path_factory):
    folder = tmp_path_factory.mktemp("references")
    write_references(folder=folder)
    return folder


@pytest.mark.parametrize("layout", on_any_device(["hsdp", "tp+interleaved", "fsdp+ep"], "hsdp"))
@together
def test_its_own_limit_gives_the_stock_run(layout, references, tmp_path):
    expected = torch.load(references / f"{'ep' in layout}.pt")
    config = titan().recipe(tmp_path, layout, experts="ep" in layout)
    exact = []

    def measure(step, _):
        stages = [None] * dist.get_world_size()
        dist.all_gather_object(stages, titan().gradients(trainer))
        exact.append(exact_norm({k: v for stage in stages for k, v in stage.items()}.values()))

    with our_warnings() as warned, titan().built(config) as trainer:
        gradclip.attach(trainer)
        titan().before_each_update(trainer, measure)
        trainer.train()
    assert not warned
    assert column(trainer, "grad_norm") == exact
    assert exact == pytest.approx(expected["stock_norms"], rel=1e-4)
    assert column(trainer, "gradclip/clipped_share") == [1, 1, 1]
    assert_weights(titan().weights(trainer), expected["stock_weights"])


@pytest.mark.parametrize("layout", on_any_device(LAYOUTS, "fsdp+tp", "fsdp+pp"))
@together
def test_a_rough_run_with_the_clipper_of_its_config(layout, references, tmp_path):
    expected, log = torch.load(references / f"{'ep' in layout}.pt"), tmp_path / "steps.jsonl"
    config = with_clipper(rough_recipe(tmp_path, layout), RULE, per_parameter=True, log=str(log))
    with our_warnings() as warned, titan().built(config) as trainer:
        titan().before_each_update(trainer, spoil)
        trainer.train()
    optim, weights = trainer.engine.optim, titan().weights(trainer)
    assert_weights(weights, expected["weights"])
    assert {int(s["step"]) for each in optim.optimizers for s in each.state.values()} == {STEPS - 2}
    rough_run.assert_norms(optim.gradient_clipper.handle.report, expected["norms"][STEPS], weights)
    assert column(trainer, "gradclip/skipped_steps") == [0, 0, 1, 1, 0, 0]
    assert_same_on_all_ranks(str(column(trainer, "grad_norm")))
    assert len(warned) <= 1
    lines = lines_of(log, optim.gradient_clipper.handle)
    assert [line.get("skip_reason") for line in lines] == rough_run.SKIP_REASONS
    assert [line["fields"]["trainer_step"] for line in lines] == [1, 2, 3, 4, 5, 6]
    assert [line["fields"]["loss"] for line in lines] == pytest.approx(expected["losses"], rel=1e-4)


@pytest.mark.parametrize("async_mode", ["disabled", "async"])
@together
def test_resuming_under_another_layout(async_mode, references, tmp_path):
    for layout, steps in (("fsdp+pp", 4), ("tp+interleaved", STEPS)):
        config = with_clipper(rough_recipe(tmp_path, layout, steps=steps, save_every=3), RULE)
        config.checkpointer.async_mode = async_mode
        config.checkpointer.load_step = 3 if steps == STEPS else -1
        with our_warnings() as warned, titan().built(config) as trainer:
            titan().before_each_update(trainer, spoil)
            trainer.train()
    assert len(trainer.logged) == 3 and not any("afresh" in each for each in warned)
    assert_weights(titan().weights(trainer), torch.load(references / "False.pt")["weights"])


@alone
def test_checkpoints_pass_between_stock_and_attached_runs(references, tmp_path):
    for steps, attached in ((1, False), (2, True), (3, False)):
        config = titan().recipe(tmp_path, steps=steps, save_every=1)
        with titan().built(with_clipper(config) if attached else config) as trainer:
            trainer.train()
        assert len(trainer.logged) == 1
    assert_weights(titan().weights(trainer), torch.load(references / "False.pt")["stock_weights"])


@alone
def test_a_rule_starts_afresh_from_a_stock_checkpoint(tmp_path):
    with titan().built(titan().recipe(tmp_path, steps=1, save_every=1)) as trainer:
        trainer.train()
    config = with_clipper(titan().recipe(tmp_path, steps=2, save_every=1), "zclip(max_norm=auto)")
    with our_warnings() as warned, titan().built(config) as trainer:
        trainer.train()
    assert len(warned) == 1 and "afresh" in warned[0]
    assert column(trainer, "gradclip/limit") == [1.0]


@alone
def test_loading_only_the_weights_leaves_the_state(tmp_path):
    first = with_clipper(titan().recipe(tmp_path / "first", steps=2, save_every=2))
    with titan().built(first) as trainer:
        trainer.train()
    second = with_clipper(titan().recipe(tmp_path / "second", steps=1, save_every=2))
    second.checkpointer.initial_load_path = str(tmp_path / "first/checkpoint/step-2")
    with our_warnings() as warned, titan().built(second) as trainer:
        trainer.train()
    state = trainer.engine.optim.gradient_clipper.handle.state_dict()
    assert not warned and state["clippers"]["0"]["steps"] == 1


@alone
def test_a_skipped_batch_does_not_balance_the_experts(tmp_path):
    """A run that skips its first batch ends as one that never saw it."""
    ends = []
    for first_batch_is_bad in (True, False):
        config = titan().recipe(tmp_path, experts="balanced", steps=1 + first_batch_is_bad)
        with titan().built(config) as trainer, our_warnings():
            gradclip.attach(trainer)
            if first_batch_is_bad:
                titan().before_each_update(trainer, lambda step, ps: spoil(step + NAN - 1, ps))
            else:
                trainer.dataloader.dealt = titan().SEQUENCES
            trainer.train()
        buffers = trainer.engine.model_parts[0].named_buffers()
        biases = {name: bias.tolist() for name, bias in buffers if "expert_bias" in name}
        means = {name: value for name, value in trainer.logged[-1].items() if "/mean" in name}
        assert biases and means
        ends.append((biases, means))
    assert ends[0] == ends[1]


@alone
def test_the_command_line_and_detaching(tmp_path):
    from torchtitan.config.override import parse_cli_imports

    config = titan().recipe(tmp_path, save_every=9)
    argument = 'gradclip.integrations.torchtitan.use_gradclip={"rule": "norm(2)", "layers": 2}'
    config.override.imports = parse_cli_imports([argument])
    config.optim.max_norm = math.inf
    with titan().built(config) as trainer:
        trainer.train_step(trainer.microbatch_generator(trainer.dataloader))
        gradclip.attach(trainer.engine).detach()
        trainer.train()
    assert column(trainer, "gradclip/limit") == [2, None, None]
    assert trainer.logged[0]["gradclip/layer_norm/layers.3"] > 0
    assert "gradclip" not in trainer.engine.checkpointer.states


@alone
def test_the_example_in_bfloat16(tmp_path):
    example = runpy.run_path(ROOT / "examples/frameworks/with_torchtitan.py")
    config = titan().recipe(tmp_path)
    titan().compute_in_bfloat16(config)
    with titan().built(example["with_gradclip"](config)) as trainer:
        trainer.train()
    assert column(trainer, "gradclip/clipped") == [1, 1, 1]
    handle = trainer.engine.optim.gradient_clipper.handle
    assert len(lines_of(tmp_path / "steps.jsonl", handle)) == 3


@alone
def test_a_loss_that_alone_is_not_finite_still_stops_the_run(tmp_path):
    with titan().built(with_clipper(titan().recipe(tmp_path))) as trainer:
        before = titan().weights(trainer)
        titan().before_each_update(trainer, lambda *_: trainer.engine.loss.fill_(math.inf) is None)
        with pytest.raises(RuntimeError, match="Loss is not finite"):
            trainer.train()
    assert_weights(titan().weights(trainer), before, tolerance=0)


@alone
def test_refusals(tmp_path):
    from torchtitan.components.optim.optim import GradientClipper

    class Own(GradientClipper):
        def clip_grad_norm_(self, *args, **kwargs):
            return torch.ones(())

    with pytest.raises(ValueError, match="zclop"):
        with_clipper(titan().recipe(tmp_path), "zclop").build()
    with pytest.raises(RuntimeError, match="built by torchtitan's Trainer"):
        with_clipper(titan().recipe(tmp_path)).optim.gradient_clipper.build()
    with titan().built(titan().recipe(tmp_path)) as trainer:
        optim = trainer.engine.optim
        for target, name, value, cause in (
            (optim, "_run_update", functools.partial(optim._update), "enable_accelerator_graph"),
            (optim, "gradient_clipper", Own(None), "Own.clip_grad_norm_ has been replaced"),
            (trainer.engine, "checkpointer", object(), "default CheckpointManager"),
        ):
            with pytest.MonkeyPatch.context() as patch, pytest.raises(RuntimeError, match=cause):
                patch.setattr(target, name, value, raising=False)
                gradclip.attach(trainer)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("torchtitan.__version__", "0.6.0")
            with pytest.raises(RuntimeError, match=r"torchtitan 0\.4 to 0\.5"):
                gradclip.attach(trainer)
        assert optim._run_update == optim._update
