"""Tracing makes the host wait no more often than an untraced step does."""

import gc

import gpu_sim
import pytest
import torch

import gradclip
from faults import Model, inputs, place_of


@pytest.mark.filterwarnings("ignore:gradclip (skipped|found)")
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("scaled", [True, False])
def test_a_sound_step_adds_no_wait(fused, scaled, tmp_path):
    def run(**options):
        model, batch = Model().cuda(), inputs(0, "cuda")
        optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
        scaler = torch.amp.GradScaler(init_scale=4, enabled=scaled)
        clipper = gradclip.Clipper(model, gradclip.Norm(1), log=tmp_path / "log", **options)

        def step():
            optimizer.zero_grad()
            for _ in range(2):
                clipper.note(samples=batch[:, 0], tokens=batch.gt(-9).sum())
                loss = model(batch).square().mean()
                clipper.note(loss=loss)
                scaler.scale(loss).backward()
            return clipper.step(optimizer, scaler=scaler)

        step()
        with gpu_sim.counted() as cost:
            step()
            step()
        model.layers[1].fail("forward")
        bad = step()
        model.layers[1].fail(None)
        step()
        return cost.waits, place_of(bad.origin)

    untraced_waits, _ = run()
    assert untraced_waits == 0 or not fused
    assert run(trace=True) == (untraced_waits, ("layers.1", "forward", 0, 0))
    saved = tmp_path / "saved"
    assert run(trace=True, save_inputs=saved) == (untraced_waits, ("layers.1", "forward", 0, 0))
    assert torch.load(saved / "step4-rank0-micro_batch0.pt").equal(inputs(0, "cpu"))


@pytest.mark.filterwarnings("ignore:gradclip (skipped|found)")
@pytest.mark.parametrize("end", ["flush", "drop"])
def test_the_inputs_of_a_last_step_that_nobody_reads_are_saved(end, tmp_path):
    model = Model().cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    clipper = gradclip.Clipper(model, gradclip.Norm(1), trace=True, save_inputs=tmp_path)
    for phase in (None, "forward"):
        model.layers[1].fail(phase)
        optimizer.zero_grad()
        model(inputs(0, "cuda")).square().mean().backward()
        clipper.step(optimizer)
    if end == "flush":
        clipper.flush()
    else:
        del clipper
        gc.collect()
    assert [path.name for path in tmp_path.iterdir()] == ["step2-rank0-micro_batch0.pt"]
