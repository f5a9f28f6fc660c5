"""DeepSpeed's and TorchRec's own clipping, on two ranks, for whichever is installed."""

import os
from importlib import import_module, util
from itertools import product

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

import gradclip
from benchmarks.ranks import WIDTHS, Rows, layers, on_ranks, refiller, slowest_rank
from gradclip._cli.bench.timing import interleave, paired, print_header, print_row


class _Engine:
    def __init__(self, stage: int, width: int, attached: bool) -> None:
        model = layers(width)
        config = {
            "train_micro_batch_size_per_gpu": 1,
            "gradient_clipping": 1e-3,
            "zero_optimization": {"stage": stage, "reduce_bucket_size": 10**7},
            "zero_allow_untested_optimizer": True,
        }
        optimizer = torch.optim.SGD(model.parameters(), 0.0)
        initialize = import_module("deepspeed").initialize
        self._engine = initialize(model=model, optimizer=optimizer, config=config)[0]
        self._input = torch.ones(1, width)
        if attached:
            gradclip.attach(self._engine)

    def seconds_of_a_step(self) -> float:
        """Times all of the engine's step, since gradclip and DeepSpeed clip in different places."""
        self._engine.backward(self._engine(self._input).sum())
        return slowest_rank(self._engine.step)


def _deepspeed(rounds: int) -> Rows:
    os.environ.update(DS_ACCELERATOR="cpu")
    vars(import_module("deepspeed.comm.torch"))["build_shm_op"] = lambda: None  # Gloo for both.
    rows = []
    for stage, (millions, width) in product((2, 3), WIDTHS.items()):
        engines = {"gradclip": _Engine(stage, width, True), "peer": _Engine(stage, width, False)}
        turns = [
            {name: e.seconds_of_a_step() for name, e in engines.items()} for _ in range(rounds + 1)
        ]
        medians = paired({name: [turn[name] for turn in turns] for name in engines})
        rows.append({"case": f"DeepSpeed ZeRO-{stage}, {millions} M, the whole step", **medians})
    return rows


def _torchrec(rounds: int) -> Rows:
    return [
        {"case": f"TorchRec on FSDP2, {m} M", **_torchrec_at(w, rounds)} for m, w in WIDTHS.items()
    ]


def _torchrec_at(width: int, rounds: int) -> dict[str, float]:
    clipping, keyed = (
        import_module("torchrec.optim.clipping"),
        import_module("torchrec.optim.keyed"),
    )
    model = layers(width)
    fully_shard(model, mesh=dist.device_mesh.init_device_mesh("cpu", (2,)))
    model(torch.ones(width)).sum().backward()
    inner = keyed.KeyedOptimizerWrapper(dict(model.named_parameters()), torch.optim.SGD)
    inner.step = lambda *args, **kwargs: None
    groups = {parameter: [dist.group.WORLD] for parameter in model.parameters()}
    settings = (inner, clipping.GradientClipping.NORM, 1.0, 2.0, True, groups)
    ours, peer = (clipping.GradientClippingOptimizer(*settings) for _ in range(2))
    gradclip.attach(ours)
    refill = refiller([parameter.grad for parameter in model.parameters()])
    return interleave({"gradclip": ours.step, "peer": peer.step}, refill, 4 * rounds, slowest_rank)


def run(rounds: int) -> Rows:
    parts = {"deepspeed": _deepspeed, "torchrec": _torchrec}
    rows = [
        r for name, body in parts.items() if util.find_spec(name) for r in on_ranks(2, body, rounds)
    ]
    print_header("clipping, 2 ranks", "ms", "× faster")
    for row in rows:
        print_row(row["case"], 1e3 * row["gradclip"], row["peer"] / row["gradclip"])
    for name in parts:
        if not util.find_spec(name):
            print_row(f"{name} is not installed", "", "")
    return rows
