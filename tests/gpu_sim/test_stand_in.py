"""The stand-in shows what the other tests rely on it to show."""

import gpu_sim
import torch


def test_a_model_has_the_gradients_of_the_cpu():
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Embedding(9, 8), torch.nn.TransformerEncoderLayer(8, 2, 8, 0)
    )
    gradients = []
    for device in ("cpu", "cuda"):
        model.to(device).zero_grad()
        model(torch.arange(9, device=device)).pow(3).sum().backward()
        gradients.append([p.grad.cpu().clone() for p in model.parameters()])
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_a_download_is_garbage_until_the_host_waits():
    with gpu_sim.counted() as cost:
        on_host = (torch.ones(2, device="cuda") * 2).to("cpu", non_blocking=True)
        torch.cuda.Stream().synchronize()
        assert on_host.isnan().all()
        torch.cuda.synchronize()
    assert on_host.tolist() == [2, 2]
    assert (cost.launches, cost.copies, cost.waits, cost.peak_bytes) == (2, 1, 1, 1024)


def test_a_graph_runs_only_when_replayed():
    counter, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = 2 * counter.add_(1)
    graph.replay()
    graph.replay()
    assert (counter.item(), doubled.item()) == (2, 4)
