"""`trace=` in torchtitan's Trainer on four ranks, with the chunked loss of its own recipes."""

import itertools

import pytest
import torch
import torch.distributed as dist

import gradclip
from ranks import on_ranks
from rough_run import lines_of, our_warnings

together = on_ranks(4, pool="torchtitan")
MICRO_BATCHES, SPIKE, NAN, STEPS = 3, 3, 4, 4


def titan():
    import titan_runs  # Only the ranks import torchtitan.

    return titan_runs


def recipe(folder, layout, *, deferred=False):
    from torchtitan.components.loss import ChunkedLossWrapper

    config = titan().recipe(folder, layout, experts="ep" in layout, steps=STEPS)
    config.loss = ChunkedLossWrapper.Config(loss_fn=config.loss)
    config.parallelism.fsdp_defer_gradient_reduction = deferred
    replicas = 2 if "tp" in layout or "pp" in layout else 4
    micro_batches = 2 if "pp" in layout else MICRO_BATCHES
    config.training.num_tokens_per_train_step = titan().LENGTH * replicas * micro_batches
    return config


def llama_recipe(folder):
    """torchtitan's own recipe, with short sequences of random tokens, and in float32."""
    from torchtitan_recipes.tests.models.llama3 import llama3_debugmodel

    ours = recipe(folder, "fsdp")
    config = llama3_debugmodel(titan().LENGTH, parallelism=ours.parallelism)
    for name in ("dump_folder", "tokenizer", "dataloader", "training"):
        setattr(config, name, getattr(ours, name))
    if titan().IS_0_4:
        config.model.local_compile_regions = []
    else:
        config.model.local_compile.regions, config.precision = [], ours.precision
    config.activation_remat = None  # `spoil_layer` counts a layer's calls.
    return config


def spoil_layer(trainer, number, ranks):
    """In the second micro-batch, on these ranks: first a steep gradient, and a step later a NaN."""
    layers = (part.layers for part in trainer.engine.model_parts)
    layer = next((each[str(number)] for each in layers if str(number) in each), None)
    if layer is None or dist.get_rank() not in ranks:
        return
    calls = {step: itertools.count() for step in range(1, STEPS + 1)}

    def hook(module, args, output):
        step = trainer.engine.num_completed_steps + 1
        if next(calls[step]) != 1:
            return None
        if step == SPIKE:
            output.register_hook(lambda gradient: gradient * 1000)
        return output * torch.nan if step == NAN else None

    layer.feed_forward.register_forward_hook(hook)


def traced_run(config, folder, layer, ranks, *, in_place=True):
    log = folder / "steps.jsonl"
    with our_warnings(), titan().built(config) as trainer:
        for module in () if in_place else trainer.engine.model_parts[0].modules():
            module.inplace_wgrad_accum = False
        handle = gradclip.attach(trainer, trace=True, log=log, save_inputs=folder / "saved")
        spoil_layer(trainer, layer, ranks)
        trainer.train()
        return lines_of(log, handle)


def place(entry, *keys):
    return tuple(entry[key] for key in (*keys, "rank", "micro_batch"))


@pytest.mark.parametrize("setup", ["llama3", "hsdp", "deferred"])
@together
def test_only_the_bad_micro_batch_is_blamed(setup, tmp_path):
    if setup == "llama3":
        config = llama_recipe(tmp_path)
    else:
        config = recipe(tmp_path, "hsdp", deferred=setup == "deferred")
    *sound, spike, nan = traced_run(config, tmp_path, 1, [2], in_place=setup != "deferred")
    assert [line["culprits"] for line in sound] == [[], []]
    for line in (spike, nan):
        assert [place(each) for each in line["culprits"]] == [(2, 1)]
    fields = spike["culprits"][0]["fields"]
    assert fields["tokens"] == titan().LENGTH and fields["loss"] > 0
    assert place(nan["origin"], "module", "phase") == ("layers.1", "forward", 2, 1)

    sequence = ((SPIKE - 1) * MICRO_BATCHES + 1) * 4 + 2
    generator = torch.Generator().manual_seed(sequence)
    tokens = torch.randint(titan().VOCABULARY, (titan().LENGTH + 1,), generator=generator)
    saved = torch.load(tmp_path / "saved" / f"step{SPIKE}-rank2-micro_batch1.pt")
    assert saved["input"].equal(tokens[:-1]) and saved["labels"].equal(tokens[1:])


@pytest.mark.parametrize(
    ("layout", "reason"),
    [("fsdp+tp", "share"), ("fsdp+ep", "share"), ("fsdp+pp", "stages"), ("fsdp", "inplace_wgrad")],
)
@together
def test_where_micro_batches_mix_there_is_only_an_origin(layout, reason, tmp_path):
    lines = traced_run(recipe(tmp_path, layout, deferred=layout == "fsdp"), tmp_path, 3, [2, 3])
    for line in lines:
        assert not line.get("culprits") and reason in line["culprits_unknown"]
    assert place(lines[-1]["origin"], "module", "phase") == ("layers.3", "forward", 2, 1)


@together
def test_tracing_changes_no_weight(tmp_path):
    weights = []
    for trace in (False, True):
        with titan().built(recipe(tmp_path, "fsdp", deferred=True)) as trainer:
            gradclip.attach(trainer, trace=trace)
            trainer.train()
        weights.append(titan().weights(trainer))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@together
def test_captured_passes_are_refused(tmp_path):
    with titan().built(recipe(tmp_path, "fsdp")) as trainer:
        engine = vars(trainer.engine)  # A CPU cannot capture, so this sets the engine's own flag.
        (flag,) = (name for name in engine if name.startswith("_forward_b") and "graph_en" in name)
        engine[flag] = True
        with pytest.raises(RuntimeError, match="disable_cuda_graphs"):
            gradclip.attach(trainer, trace=True)
