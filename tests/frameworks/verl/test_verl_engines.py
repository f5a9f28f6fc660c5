"""verl's FSDP and Megatron engines on two ranks, beside stock verl."""

import json
import math
from unittest import mock

import pytest
import torch
import torch.distributed as dist

from exact import DEVICE
from ranks import on_ranks

pytestmark = [
    pytest.mark.any_device,
    pytest.mark.skipif(DEVICE == "cpu", reason="verl's engines need a GPU, or the stand-in"),
]
on_two_ranks = on_ranks(2, pool="verl")

OFFLOAD = {"param_offload": True, "optimizer_offload": True}
LAYOUTS = {
    "fsdp": ("fsdp", OFFLOAD),
    "fsdp-lora-fp16": ("fsdp", {"lora_rank": 2, "mixed_precision": {"param_dtype": "fp16"}}),
    "fsdp2-critic": ("fsdp2", {"role": "critic", "fsdp_size": 1, **OFFLOAD}),
    "fsdp2-on-the-host": ("fsdp2", {"offload_policy": True}),
    "megatron": ("megatron", OFFLOAD),
    "megatron-tensor": ("megatron", {"tensor_model_parallel_size": 2}),
    "megatron-pipeline-critic": ("megatron", {"pipeline_model_parallel_size": 2, "role": "critic"}),
}


def start(folder, strategy, setting="", **settings):
    from verl_runs import Run  # Only the ranks import verl.

    return Run(folder, strategy, setting, **settings)


def lines_of(log):
    dist.barrier()
    return [json.loads(line) for line in log.read_text().splitlines()]


@pytest.mark.parametrize("layout", LAYOUTS)
@on_two_ranks
def test_it_trains_as_stock_verl_does_without_the_bad_batches(layout, tmp_path):
    strategy, settings = LAYOUTS[layout]
    stock = start(tmp_path, strategy, **settings)
    before = stock.weights()
    expected = [stock.step(0), stock.step(3)]
    after = stock.weights()
    firsts = [None, None]
    dist.all_gather_object(firsts, expected[0])
    too_high = 5 * next(filter(None, firsts))["grad_norm"]

    rule = f"skipabove({too_high}) + norm(auto)"
    run = start(tmp_path, strategy, f"{{rule: {rule}, log: {tmp_path}/log.jsonl}}", **settings)
    logged = [run.step(0), run.step(1, spike=math.nan), run.step(2, spike=60), run.step(3)]

    tolerance = 2e-2 if strategy == "megatron" or "fp16" in layout else 1e-4
    for first, stocks, ours in zip(before, after, run.weights(), strict=True):
        assert (ours - stocks).norm() <= tolerance * (stocks - first).norm() + 1e-6
    lines = lines_of(tmp_path / f"log.{settings.get('role', 'actor')}.jsonl")
    not_finite = "overflow" if "fp16" in layout else "nonfinite"
    assert [line.get("skip_reason") for line in lines] == [None, not_finite, "SkipAbove", None]
    assert lines[0]["clipped"] and lines[3]["clipped"]
    if logged[0] is not None:
        assert [each["gradclip/skipped"] for each in logged] == [0, 1, 1, 0]
        assert math.isnan(logged[1]["grad_norm"]) and logged[2]["grad_norm"] > too_high
        for index, stocks in zip((0, 3), expected, strict=True):
            assert logged[index]["grad_norm"] == pytest.approx(stocks["grad_norm"], rel=tolerance)
            assert lines[index]["grad_norm"] == pytest.approx(logged[index]["grad_norm"])


@pytest.mark.parametrize("strategy", ["fsdp", "fsdp2", "megatron"])
@on_two_ranks
def test_the_rule_resumes_from_verls_checkpoint(strategy, tmp_path):
    def resume(setting, checkpoint):
        run = start(tmp_path, strategy, setting)
        if strategy == "megatron":  # Without Transformer Engine it loads only after a step.
            run.step(9, spike=0.01)
        run.worker.load_checkpoint(checkpoint)
        return run

    setting, checkpoint = "autoclip(percentile=0)", str(tmp_path / "checkpoint")
    run = start(tmp_path, strategy, setting)
    first = run.step(0)
    run.worker.save_checkpoint(checkpoint)
    expected, weights = run.step(1, spike=30), run.weights()

    resumed = resume(setting, checkpoint)
    logged = resumed.step(1, spike=30)
    assert logged["gradclip/limit"] == pytest.approx(first["grad_norm"])
    assert logged["grad_norm"] == expected["grad_norm"] > 2 * first["grad_norm"]
    torch.testing.assert_close(resumed.weights(), weights)

    stock = resume("", checkpoint)
    assert stock.step(1, spike=30)["grad_norm"] == pytest.approx(expected["grad_norm"], rel=1e-3)
    stock.worker.save_checkpoint(f"{checkpoint}-of-stock")
    with pytest.warns(UserWarning, match="starts afresh"):
        resume(setting, f"{checkpoint}-of-stock")


@pytest.mark.parametrize("strategy", ["fsdp", "fsdp2"])
@on_two_ranks
def test_tracing_names_the_samples(strategy, tmp_path):
    setting = f"{{trace: true, log: {tmp_path}/log.jsonl, save_inputs: {tmp_path}/saved}}"
    run = start(tmp_path, strategy, setting, **OFFLOAD)
    for number, spike in enumerate([1, 1000, math.nan]):
        run.step(number, spike)
    calm, *spikes = lines_of(tmp_path / "log.actor.jsonl")
    assert not calm.get("culprits") and calm["limit"] == pytest.approx(0.05)
    for number, line in enumerate(spikes, start=1):
        (culprit,) = line["culprits"]
        assert (culprit["rank"], culprit["micro_batch"]) == (1, 1)
        assert culprit["fields"]["uid"] == [f"{number}-1-2", f"{number}-1-3"]
        assert culprit["fields"]["tokens"] == 2 * 5
    saved = torch.load(tmp_path / "saved/actor/step2-rank1-micro_batch1.pt")
    assert saved["uid"][1] == "1-1-3" and saved["advantages"][1].abs().max() > 100


@on_two_ranks
def test_tracing_under_megatron_names_the_samples_of_a_nan(tmp_path):
    run = start(tmp_path, "megatron", f"{{trace: true, log: {tmp_path}/log.jsonl}}", **OFFLOAD)
    for number, spike in enumerate([1, math.nan]):
        run.step(number, spike)
    calm, bad = lines_of(tmp_path / "log.actor.jsonl")
    assert not calm.get("origin") and "main_grad" in bad["culprits_unknown"]
    origin = bad["origin"]
    assert (origin["phase"], origin["rank"], origin["micro_batch"]) == ("loss", 1, 1)
    assert origin["fields"]["uid"] == ["1-1-2", "1-1-3"]


@on_two_ranks
def test_actor_and_critic_have_their_own_rules_and_logs(tmp_path):
    setting = f"{{rule: norm(0.01), log: {tmp_path}/log.jsonl, critic: {{rule: norm(0.02)}}}}"
    actor = start(tmp_path, "fsdp2", setting)
    critic = start(tmp_path, "fsdp2", setting, role="critic")
    with pytest.warns(UserWarning, match="replaces the limit"):
        norms = {"actor": actor.step(0)["grad_norm"], "critic": critic.step(0)["grad_norm"]}
    for role, limit in (("actor", 0.01), ("critic", 0.02)):
        (line,) = lines_of(tmp_path / f"log.{role}.jsonl")
        assert (line["name"], line["limit"]) == (role, pytest.approx(limit))
        assert line["grad_norm"] == norms[role]

    reference = start(tmp_path, "fsdp2", setting, forward_only=True)
    assert "optimizer_step" not in vars(reference.engine)


@on_two_ranks
def test_the_sft_trainer_gets_only_numbers_also_after_a_reset(tmp_path):
    run = start(tmp_path, "fsdp2", f"{{log: {tmp_path}/log.jsonl}}", role="sft")
    for _ in range(2):
        metrics = run.worker.train_batch(run.batch(0))["metrics"]
        assert all(isinstance(value, float) for value in metrics.values())
        run.worker.reset()
    lines = lines_of(tmp_path / "log.actor.jsonl")
    assert [(line["step"], line["grad_norm"]) for line in lines] == [(1, metrics["grad_norm"])] * 2
    assert lines[1]["fields"]["loss"] == pytest.approx(metrics["loss"], rel=0.02)  # Rank 0's.


@on_two_ranks
def test_what_cannot_be_served_is_refused(tmp_path):
    from verl.workers.engine import FSDPEngine, FSDPTurboEngineWithLMHead

    with (
        # This method needs the package fsdp_turbo.
        mock.patch.object(FSDPTurboEngineWithLMHead, "_init_device_mesh"),
        pytest.raises(RuntimeError, match="FSDPTurboEngineWithLMHead, which has an optimizer_step"),
    ):
        start(tmp_path, "fsdp_turbo", "zclip")

    with mock.patch.object(FSDPEngine, "optimizer_step", lambda self: 0.0):
        with pytest.raises(RuntimeError, match="replace_clip=True"):
            start(tmp_path, "fsdp2", "zclip")
        assert start(tmp_path, "fsdp2", "{replace_clip: true}").step(0)["gradclip/clipped"] == 1
