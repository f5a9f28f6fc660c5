"""The stand-in shows what the other tests rely on it to show."""

import gpu_sim
import pytest
import torch
import torch.distributed as dist

import gradclip
from ranks import mine, on_ranks
from training import Net, batches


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


def test_work_ends_only_when_the_host_waits_for_it():
    counter = torch.zeros(1, device="cuda")
    event = torch.cuda.current_stream().record_event()
    for _ in range(300):
        counter.add_(1)
        assert not event.query() and not torch.cuda.current_stream().query()
    with gpu_sim.counted() as cost:
        while not event.query():
            pass
    assert cost.waits == 1


USES = {
    "torch's read": (lambda x: x.sum(), False),
    "torch's write": (lambda x: x.mul_(2), True),
    "a product": (lambda x: x @ x, False),
    "a download": (lambda x: x.to("cpu", non_blocking=True), False),
    "an upload": (lambda x: x.copy_(torch.ones(len(x), pin_memory=True), non_blocking=True), True),
    "gradclip's read": (gradclip.get_total_norm, False),
    "gradclip's write": (lambda x: gradclip.scale_gradients_([x], 0.5), True),
}


@pytest.mark.parametrize("first", USES)
def test_two_streams_race_unless_something_orders_them(first):
    memory, other = torch.ones(16, device="cuda"), torch.cuda.Stream()
    gradclip.get_total_norm(memory)
    orders = {
        "nothing": lambda: None,
        "an event": lambda: other.wait_stream(torch.cuda.current_stream()),
        "the host": lambda: torch.cuda.current_stream().synchronize(),
    }
    for second, (use, writes) in USES.items():
        for order, part in [("nothing", slice(8, 16)), *((name, slice(4, 12)) for name in orders)]:
            torch.cuda.synchronize()
            with gpu_sim.races() as found:
                USES[first][0](memory[:8])
                orders[order]()
                with torch.cuda.stream(other):
                    use(memory[part])
            race = order == "nothing" and part.start < 8 and (writes or USES[first][1])
            assert bool(found) == race, (second, order, part)
    torch.cuda.synchronize()


@on_ranks(2)
def test_ddp_runs_ahead_of_the_cards_and_has_the_gradients_of_the_cpu():
    model, whole = torch.nn.parallel.DistributedDataParallel(Net()), Net("cpu")
    parts = batches(dist.get_rank(), 2, bad=False)
    for batch, part in zip(batches(bad=False, device="cpu"), parts, strict=True):
        loss = model(**part)["loss"]  # In its first steps, DDP waits here to read its own timers.
        with gpu_sim.counted() as cost:
            loss.backward()
        whole(**batch)["loss"].backward()
    assert cost.named("collective") == ["all_reduce"] and cost.waits == 0, cost.calls
    for ours, theirs in zip(model.parameters(), whole.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.cpu(), theirs.grad)


@on_ranks(2)
def test_a_collective_that_nobody_waits_for_races():
    values = torch.ones(2, device="cuda")
    work = dist.all_reduce(values, async_op=True)
    with gpu_sim.races() as found:
        values.sum()
    work.wait()
    assert found and values.tolist() == [2, 2]


@on_ranks(2)
def test_ranks_that_differ_in_a_size_or_change_their_card_fail():
    group = dist.new_group()
    with pytest.raises(RuntimeError, match=r"all_reduce of . elements .* meets"):
        dist.all_reduce(torch.ones(mine(1, 2), device="cuda"), group=group)
    patience = gpu_sim.runtime.sim_set_patience(1)
    # Newer versions of torch stop rank 0 themselves.
    with pytest.raises(RuntimeError, match=r"found tensor on cuda:1|from another device"):
        dist.all_reduce(torch.ones(1, device="cuda:1"), group=group)
    gpu_sim.runtime.sim_set_patience(patience)
