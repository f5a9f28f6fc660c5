"""What a refusal says: what was seen, what it may mean, and the line to write for each."""

from collections.abc import Sequence

_EXPERTS = "experts, or tensors that you shard by hand: sharded_over={'*experts.*': group}"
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
_OWN = "tensors whose norm is meant to be each rank's own, as for a diagnostic: scope='local'"


def _with_cases(seen: str, cases: Sequence[str]) -> str:
    lines = "".join(f"\n  - {case}" for case in cases)
    return f"{seen}, so nothing was clipped. Say what they hold:{lines}"


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def different_norms(ranks: tuple[int, int], norms: tuple[float, float], names: list[str]) -> str:
    if ranks[0] > ranks[1]:  # So that both ranks say the same.
        ranks, norms = ranks[::-1], norms[::-1]
    seen = (
        f"gradclip takes ranks {ranks[0]} and {ranks[1]} to hold copies of the same gradients, but "
        f"their norms differ in step after step (last {norms[0]:.6g} and {norms[1]:.6g})"
    )
    seen += f", as for {_some(names)}" if names else ""
    return _with_cases(seen, [_STAGES, _EXPERTS, _UNREDUCED, _APART, _OWN])


def different_copies(ranks: tuple[int, int], names: Sequence[str]) -> str:
    which = f" of {_some(names)}" if names else ""
    seen = (
        f"gradclip takes ranks {ranks[0]} and {ranks[1]} to hold copies of the gradients{which}, "
        "but these differ, or one rank lacks them"
    )
    return _with_cases(seen, [_EXPERTS, _UNREDUCED, _STAGES])


def different_weights(ranks: tuple[int, int], names: Sequence[str]) -> str:
    which = f" of {_some(names)}" if names else ""
    seen = (
        f"averaged_over= says that ranks {ranks[0]} and {ranks[1]} train the same parameters, but "
        f"the weights{which} differ"
    )
    return _with_cases(seen, [_EXPERTS, _STAGES, "copies: start them from the same weights"])


def counted_twice(ranks: Sequence[int], reason: str) -> str:
    return (
        f"sharded_over= says that ranks {', '.join(map(str, sorted(ranks)))} hold different "
        f"gradients, but {reason}. A copy would count once for every rank, so nothing was clipped. "
        "Leave that group out of sharded_over=, or name in a mapping only the tensors that differ"
    )


def different_rules(ranks: tuple[int, int]) -> str:
    return (
        f"ranks {ranks[0]} and {ranks[1]} hold the same gradients, but differ in their limit or "
        "rule, so their weights would drift apart. Nothing was clipped. Give every rank the same "
        "settings; or, if they train apart, pass scope='local'"
    )


def different_states(ranks: tuple[int, int]) -> str:
    return (
        f"ranks {ranks[0]} and {ranks[1]} hold the same gradients, but differ in what their rules "
        "have learned, so their weights would drift apart. Nothing was clipped. Load the saved "
        "state on every rank, and call the Clipper equally often on each"
    )


def unmatched(patterns: Sequence[str]) -> str:
    return "".join(f"\nThe pattern {each!r} matches no parameter's name here." for each in patterns)
