"""The launches, host waits and extra memory of `clip_in_backward`."""

import gpu_sim
import pytest
import torch

import gradclip

TENSORS, SHAPE = 20, (1024, 1024)


def cost_of_a_step(*, clips, set_to_none, log):
    parameters = [torch.empty(SHAPE, device="cuda", requires_grad=True) for _ in range(TENSORS)]

    def clear(parameter):
        if set_to_none:
            parameter.grad = None
        else:
            parameter.grad.zero_()

    for parameter in parameters:
        parameter.register_post_accumulate_grad_hook(clear)
    if clips:
        gradclip.clip_in_backward(parameters, 1.0, per_parameter=True, log=log, max_skips=None)

    def step():
        sum((parameter * 2).sum() for parameter in parameters).backward()

    with gpu_sim.without_values():
        step()
        step()
        with gpu_sim.counted() as cost:
            step()
    return cost


@pytest.mark.parametrize("set_to_none", [True, False])
def test_the_host_never_waits(set_to_none, tmp_path, monkeypatch):
    monkeypatch.delenv("GRADCLIP_CUDA_KERNELS", raising=False)
    gradclip.get_total_norm(torch.ones(1, device="cuda"))
    plain = cost_of_a_step(clips=False, set_to_none=set_to_none, log=None)
    ours = cost_of_a_step(clips=True, set_to_none=set_to_none, log=tmp_path / "steps.jsonl")
    assert ours.waits == 0
    assert ours.launches - plain.launches <= 4 * TENSORS + 8
    assert ours.peak_bytes - plain.peak_bytes < 64 << 10
