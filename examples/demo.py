"""Trains a GPT-2 under FSDP2, and shows each step's norm beside torch's.

It takes one or two GPUs where it finds any, and otherwise two CPU ranks.
"""

import argparse
import signal
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import text
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import gradclip

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
RANKS = min(2, torch.cuda.device_count()) if DEVICE == "cuda" else 2
# A Gloo thread that frees a tensor as Python exits aborts the process. A barrier's handle keeps
# the last collectives' tensors alive, so it is stored in a global.
LAST_BARRIER: list[dist.Work] = []


def load(name: str | None) -> tuple[nn.Module, Tensor]:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    if name is None:
        config = transformers.GPT2Config(
            vocab_size=256, n_positions=64, n_embd=192, n_layer=4, n_head=4
        )
        return transformers.GPT2LMHeadModel(config), text.as_bytes()
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text.TEXT).input_ids
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model, torch.tensor(tokens)


def timed(clip: Callable[[], Tensor]) -> tuple[float, float]:
    dist.barrier()
    torch.get_device_module(DEVICE).synchronize()
    start = time.perf_counter()
    norm = clip().item()
    return norm, 1e3 * (time.perf_counter() - start)


def train(name: str | None, steps: int, say: Callable[[str], None]) -> None:
    try:
        model, tokens = load(name)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot load {name}: {error}")
    mesh = init_device_mesh(DEVICE, (RANKS,))
    blocks = [block for m in model.modules() if isinstance(m, nn.ModuleList) for block in m]
    for module in (*blocks, model):
        fully_shard(module, mesh=mesh)
    parameters = list(model.train().parameters())
    optimizer = torch.optim.AdamW(parameters, 1e-3 if name is None else 5e-5, fused=True)
    limit = 2.0 if name is None else 20.0
    size = sum(p.numel() for p in parameters)
    if DEVICE == "cuda":
        gradclip.get_total_norm(torch.ones(1, device=DEVICE))  # The first use tests the kernels.
        say(f"On {torch.cuda.get_device_name()}")
    say(f"{size:,} parameters in {len(parameters)} tensors; the limit is {limit:g}\n")
    say("step    loss     gradclip        torch      float64   gradclip ms   torch ms")
    exact, torch_exact, ratios = 0, 0, []
    for step in range(1, steps + 1):
        rows = text.batch(tokens, 8 if name is None else 2, 64, RANKS * step + dist.get_rank())
        rows = rows.to(DEVICE)
        bad = step == steps * 2 // 3
        # Only the labels: a pretrained model predicts a repeated input with ease.
        loss = model(rows, labels=text.corrupted(rows) if bad else rows).loss
        loss.backward()

        shards = [p.grad.to_local() for p in parameters]
        saved = [shard.clone() for shard in shards]
        squares = sum(shard.double().square().sum() for shard in shards)
        dist.all_reduce(squares)
        theirs, their_ms = timed(lambda: torch.nn.utils.clip_grad_norm_(parameters, limit))
        torch._foreach_copy_(shards, saved)
        ours, our_ms = timed(lambda: gradclip.clip_grad_norm_(parameters, limit))
        optimizer.step()
        optimizer.zero_grad()

        true = squares.sqrt()
        exact += ours == true.float().item()
        torch_exact += theirs == true.float().item()
        ratios.append(their_ms / our_ms)
        note = "  corrupted batch" * bad + f"  clipped to {limit / ours:.0%}" * (ours > limit)
        norms = f"{ours:12.7f} {theirs:12.7f} {true:12.7f}"
        say(f"{step:4} {loss.item():7.3f} {norms} {our_ms:13.1f} {their_ms:10.1f}{note}")
    say(f"\nCorrectly rounded norm: gradclip {exact} of {steps} steps, torch {torch_exact}.")
    say(f"gradclip was {statistics.median(ratios):.1f} times as fast (median).")


def run_rank(rank: int, store: str, backend: str, name: str | None, steps: int) -> None:
    warnings.simplefilter("ignore")
    warnings.filterwarnings("default", module="gradclip")  # Such as that the kernels cannot run.
    if DEVICE == "cuda":
        torch.cuda.set_device(rank)
    torch.set_num_threads(max(1, torch.get_num_threads() // RANKS))
    dist.init_process_group(backend, store, world_size=RANKS, rank=rank)
    train(name, steps, lambda line: print(line, flush=True) if rank == 0 else None)
    LAST_BARRIER.append(dist.barrier(async_op=True))
    LAST_BARRIER[0].wait()
    dist.destroy_process_group()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a pretrained model, by its name on the hub or its folder")
    parser.add_argument("--steps", type=int, default=24)
    parser.add_argument(
        "--backend", default="nccl" if DEVICE == "cuda" else "gloo", help="of torch.distributed"
    )
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be 1 or more")
    print(
        f"Loading {arguments.model or 'a small GPT-2'} on {RANKS} rank{'s' * (RANKS > 1)}...",
        flush=True,
    )
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "store").as_uri()
        settings = (store, arguments.backend, arguments.model, arguments.steps)
        # The ranks inherit this, so Ctrl-C is ours alone.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        ranks = torch.multiprocessing.spawn(run_rank, settings, RANKS, join=False)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            while not ranks.join():
                pass
        except KeyboardInterrupt:
            print("\nStopped.")
            return 130
        except torch.multiprocessing.ProcessExitedException:
            return 1  # The rank has said why.
        finally:
            for process in ranks.processes:
                process.kill()
    return 0


if __name__ == "__main__":
    sys.exit(main())
