"""What a refusal says: what was seen, what it may mean, and the line to write for each."""

from collections.abc import Sequence

_EXPERTS = "experts, or tensors that you shard by hand: sharded_over={'*.experts.*': group}"
_UNREDUCED = (
    "gradients that are still to be averaged, as inside no_sync(), or before an optimizer that "
    "reduces in its step: averaged_over=group, or clip after the all-reduce"
)
_STAGES = (
    "pipeline stages, or bare FSDP1 gradients: sharded_over=group, or pass the PipelineStage or "
    "the FSDP model itself"
)
_APART = (
    "ranks that train apart, as in DiLoCo or Local SGD: scope=group, with the ranks that train "
    "together, or scope='local' for each by itself"
)


def _refusal(seen: str, cases: Sequence[str]) -> RuntimeError:
    lines = "".join(f"\n  - {case}" for case in cases)
    return RuntimeError(f"{seen}, so nothing was clipped. Say what they hold:{lines}")


def different_norms(ranks: tuple[int, int], norms: tuple[float, float]) -> RuntimeError:
    seen = (
        f"gradclip takes ranks {ranks[0]} and {ranks[1]} to hold copies of the same gradients, but "
        f"their norms differ in step after step (last {norms[0]:.6g} and {norms[1]:.6g})"
    )
    return _refusal(seen, [_STAGES, _EXPERTS, _UNREDUCED, _APART])


def different_copies(ranks: tuple[int, int], names: Sequence[str]) -> RuntimeError:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    which = f" of {', '.join(names[:3])}{more}" if names else ""
    seen = (
        f"gradclip takes ranks {ranks[0]} and {ranks[1]} to hold copies of the gradients{which}, "
        "but these differ, or one rank lacks them"
    )
    return _refusal(seen, [_EXPERTS, _UNREDUCED, _STAGES])


def _counted_twice(ranks: Sequence[int], reason: str) -> RuntimeError:
    return RuntimeError(
        f"sharded_over= says that ranks {', '.join(map(str, sorted(ranks)))} hold different "
        f"gradients, but {reason}. A copy would count once for every rank, so nothing was clipped. "
        "Leave that group out of sharded_over=, or name in a mapping only the tensors that differ"
    )


def sharded_over_replicas(ranks: Sequence[int]) -> RuntimeError:
    return _counted_twice(ranks, "DistributedDataParallel makes them equal")


def equal_pieces(ranks: Sequence[int], name: str) -> RuntimeError:
    return _counted_twice(
        ranks,
        f"that of {name} is equal to the last bit, in step after step (true shards are so only if "
        "they start from the same seed; give them different ones)",
    )


def different_rules(ranks: tuple[int, int]) -> RuntimeError:
    return RuntimeError(
        f"ranks {ranks[0]} and {ranks[1]} hold the same gradients, but differ in their limit or "
        "rule, so their weights would drift apart. Nothing was clipped. Give every rank the same "
        "settings; or, if they train apart, pass scope='local'"
    )


def different_states(ranks: tuple[int, int]) -> RuntimeError:
    return RuntimeError(
        f"ranks {ranks[0]} and {ranks[1]} hold the same gradients, but differ in what their rules "
        "have learned, so their weights would drift apart. Nothing was clipped. Load the saved "
        "state on every rank, and call the Clipper equally often on each"
    )
