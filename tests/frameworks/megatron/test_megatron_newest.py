"""What later versions of Megatron-Core have added. It needs requirements/megatron-newest.txt."""

import pytest
import torch
from test_megatron import (
    alone,
    assert_follows_stock,
    assert_resumes,
    attach,
    reference,
    references,  # noqa: F401
    rough_steps,
    start,
    together,
)

import rough_run
from rough_run import STEPS, assert_weights, lines_of, our_warnings

DETACHED_HEADS = {"mtp_num_layers": 1, "mtp_detach_heads": True}
MUON = {"optimizer": "muon", "lr": 0.02, "muon_fp32_matmul_prec": "highest"}


@together
def test_the_skip_threshold_gives_the_stock_run():
    stock, ours = (start("tp+pp", grad_norm_skip_threshold=100) for _ in range(2))
    attach(ours)
    with our_warnings():
        for step, loss_factor in ((1, 1), (2, 1000), (3, 1)):
            stepped, norm, _ = stock.step(step, loss_factor)
            assert ours.step(step, loss_factor) == (stepped, pytest.approx(norm, rel=1e-5), None)
            assert stepped == (step != 2)
    assert_weights(ours.weights(), stock.weights())


@pytest.mark.any_device
@together
def test_a_rule_learns_nothing_from_a_step_above_the_threshold(references, tmp_path):  # noqa: F811
    run = start("tp+pp", clip_grad=0, grad_norm_skip_threshold=100)
    handle = attach(run, rule="adagc(warmup_steps=2)", log=tmp_path / "steps.jsonl")
    with our_warnings():
        rough_steps(run, range(1, STEPS + 1))
    assert_weights(run.weights(), run.pieces_of(reference(references)["weights"]))
    lines = lines_of(tmp_path / "steps.jsonl", handle)
    assert [line.get("skip_reason") for line in lines] == rough_run.SKIP_REASONS


@pytest.mark.parametrize(
    ("layout", "options"),
    [("tp+pp", {}), ("ep+pp+distributed", {"rule": "norm(auto)"})],
    ids=["the limit", "a rule"],
)
@together
def test_detached_heads_are_clipped_by_their_own_norm(layout, options):
    stock, ours = (start(layout, clip_grad=0.01, model_settings=DETACHED_HEADS) for _ in range(2))
    report = assert_follows_stock(ours, stock, **options)
    heads = report.as_dict()["groups"]["mtp"]
    assert heads["clipped"]
    assert heads["grad_norm"] == pytest.approx(stock.optimizer.grad_norms_by_group["mtp"], rel=1e-4)


@alone
def test_a_users_group_takes_the_place_of_the_heads():
    run = start(model_settings=DETACHED_HEADS)
    handle = attach(run, groups=[{"name": "mtp", "params": "mtp.*", "rule": "norm(0.25)"}])
    run.step(1)
    assert handle.report.metrics()["limit/mtp"] == 0.25


@pytest.mark.parametrize("limit", [0.01, 0.0])
@together
def test_the_indexer_has_its_own_limit(limit):
    settings = {"pp": 2, "distributed": True, "indexer": True, "dsa_indexer_clip_grad": limit}
    stock, ours = (start(clip_grad=0.1, **settings) for _ in range(2))
    indexer = assert_follows_stock(ours, stock).as_dict()["groups"]["indexer"]
    assert indexer["clipped"] == (limit > 0)
    expected, _ = stock.optimizer.get_last_dsa_split_grad_norms()
    assert indexer["grad_norm"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"tp": 2, "pp": 2},
        pytest.param({"pp": 2, "distributed": True}, marks=pytest.mark.any_device),
        {"experts": True, "ep": 2, "distributed": True, "layer_wise_param_layout": "compact"},
    ],
    ids=["whole", "layer-wise", "layer-wise experts"],
)
@together
def test_muon(settings):
    """Muon's update hides the size of the gradients, but Adam's for the other weights shows it."""
    stock, ours = (start(dtype=torch.bfloat16, **MUON, **settings) for _ in range(2))
    assert_follows_stock(ours, stock, tolerance=1e-4, check_replicas=1)


@together
def test_resuming_with_layer_wise_muon(tmp_path):
    assert_resumes(tmp_path, pp=2, distributed=True, dtype=torch.bfloat16, **MUON)


@alone
def test_refusals():
    from megatron.core.optimizer.optimizer_cuda_graph import OptimizerCudaGraphWrapper

    with pytest.raises(RuntimeError, match="Leave out --optimizer-cuda-graph"):
        attach(start(optimizer_cuda_graph=True))
    run = start()
    run.optimizer.step = OptimizerCudaGraphWrapper(run.optimizer.step)
    with pytest.raises(RuntimeError, match="already been replaced"):
        attach(run)

    run = start()
    for size in ("gtp_weight_remat_size", "expert_gtp_weight_remat_size"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(run.config, size, 2)  # Such a model needs Transformer Engine.
            with pytest.raises(RuntimeError, match=f"gtp_remat_group .{size}"):
                attach(run)
    run.named["decoder.final_layernorm.weight"].grad_norm_group = "mtp"
    with pytest.raises(RuntimeError, match="grad_norm_group"):
        attach(run)
    assert "step" not in vars(run.optimizer)
