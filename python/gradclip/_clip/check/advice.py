"""The messages of the layout check. Each says what was seen, what it may mean, and the cure."""

import enum
from collections.abc import Sequence

OFF_SWITCH = (
    "\nIf you are sure that the run is sound, GRADCLIP_CHECK_LAYOUT=0 turns this check off."
)
EQUAL_SHARDS = (
    "all are equal to the last bit, in step after step. (Shards are equal only if they start from "
    "the same seed. If so, give them different seeds.)"
)

_EXPERTS = (
    "For experts, or tensors that you shard by hand, pass sharded_over={'*experts.*': group}."
)
_UNREDUCED = (
    "If the gradients have yet to be averaged, as inside no_sync() or before an optimizer that "
    "reduces in its step, clip after the all-reduce, or pass averaged_over=group."
)
_MISSING_ALL_REDUCE = (
    "If these gradients are meant to be equal, the program has a bug: an all-reduce is missing, "
    "for example of a tied weight's gradient or under tensor parallelism."
)
_STAGES = (
    "For pipeline stages, or bare FSDP1 gradients, pass sharded_over=group. Or pass the "
    "PipelineStage or the FSDP model itself."
)
_NO_WRAPPER = (
    "If the ranks are meant to train one model, nothing averages their gradients. Wrap the model "
    "in DistributedDataParallel, after unfreezing any layers that are to be trained."
)
_BYPASSED = (
    "If the forward pass calls `model.module`, or some of these parameters are outside the "
    "wrapper, DistributedDataParallel does not average them. Call the wrapper, and put them in it."
)
_SHARDED_OPTIMIZER = (
    "If each rank clips only its share of the parameters, as ZeroRedundancyOptimizer's inner "
    "optimizer would, clip the whole model instead."
)
_APART = (
    "If the ranks train apart on purpose, as in DiLoCo, pass scope=group with the ranks that train "
    "together, or scope='local' for each rank by itself."
)


class Cause(enum.Enum):
    """Why two ranks' norms differ, as far as their wrappers show it."""

    UNKNOWN = (_NO_WRAPPER, _STAGES, _EXPERTS, _UNREDUCED, _APART)
    NOT_REDUCED_BY_DDP = (_BYPASSED, _UNREDUCED, _EXPERTS, _SHARDED_OPTIMIZER, _APART)
    UNFROZEN_AFTER_WRAPPING = (
        "Parameters were unfrozen or added after the model was wrapped in DistributedDataParallel, "
        "which averages only the gradients that it knew of then. The replicas are drifting apart. "
        "Wrap the model again after unfreezing layers, or unfreeze them before wrapping it.",
    )
    PREPARED_WITHOUT_DDP = (
        "Accelerate has prepared this model without DistributedDataParallel, so nothing averages "
        "its gradients, and the replicas are drifting apart. That happens if the model was first "
        "prepared for evaluation, as when Transformers' evaluate() is called before train(). Use "
        "the Trainer's eval_on_start=True instead, or evaluate a copy of the model.",
    )


def _with_cures(seen: str, cures: Sequence[str]) -> str:
    return f"{seen}, so nothing was clipped." + "".join(f"\n  - {cure}" for cure in cures)


def _first_few(names: Sequence[str]) -> str:
    if len(names) <= 3:
        return ", ".join(names)
    return f"{', '.join(names[:3])} and {len(names) - 3} more"


def different_norms(
    ranks: tuple[int, int], norms: tuple[float, float], names: list[str], cause: Cause
) -> str:
    if ranks[0] > ranks[1]:  # Both ranks then give the same message.
        ranks, norms = ranks[::-1], norms[::-1]
    seen = (
        f"gradclip takes ranks {ranks[0]} and {ranks[1]} to hold replicas of the same gradients, "
        f"but their norms differ in step after step (last {norms[0]:.6g} and {norms[1]:.6g})"
    )
    if names:
        seen += f", as for {_first_few(names)}"
    return _with_cures(seen, cause.value)


def different_replicas(ranks: tuple[int, int], names: Sequence[str]) -> str:
    which = f" of {_first_few(names)}" if names else ""
    seen = (
        f"gradclip takes ranks {ranks[0]} and {ranks[1]} to hold replicas of the gradients{which}, "
        "but these differ, or one rank lacks them"
    )
    return _with_cures(seen, [_EXPERTS, _UNREDUCED, _STAGES, _MISSING_ALL_REDUCE])


def different_weights(ranks: tuple[int, int], names: Sequence[str]) -> str:
    which = f" of {_first_few(names)}" if names else ""
    seen = (
        f"averaged_over= says that ranks {ranks[0]} and {ranks[1]} train the same parameters, but "
        f"the weights{which} differ"
    )
    return _with_cures(seen, [_EXPERTS, _STAGES, "For replicas, start from the same weights."])


def counted_twice(ranks: Sequence[int], reason: str) -> str:
    return (
        f"sharded_over= says that ranks {', '.join(map(str, sorted(ranks)))} hold different "
        f"gradients, but {reason} A replica would count once for every rank, so nothing was "
        "clipped. Leave that group out of sharded_over=, or name only the tensors that differ, in "
        "a mapping."
    )


def unnamed_tie(ranks: tuple[int, int], name: str) -> str:
    seen = (
        f"The weight and the gradient of {name} on rank {ranks[0]} are also on rank {ranks[1]}, to "
        "the last bit and in step after step. That gradient would count twice"
    )
    tied = (
        "If the weight is tied across pipeline stages, pass replicated_over={weight: group} on "
        "each stage that has it, with the group of those stages."
    )
    replicated = (
        "If these ranks differ in only some tensors, name those in a mapping: "
        "sharded_over={'*experts.*': group}. Leave that group out of sharded_over= otherwise."
    )
    return _with_cures(seen, [tied, replicated])


def different_rules(ranks: tuple[int, int]) -> str:
    return (
        f"Ranks {ranks[0]} and {ranks[1]} hold the same gradients, but differ in their limit or "
        "rule, so their weights would drift apart. Nothing was clipped. Give every rank the same "
        "settings. If the ranks train apart on purpose, pass scope='local'."
    )


def different_states(ranks: tuple[int, int]) -> str:
    return (
        f"Ranks {ranks[0]} and {ranks[1]} hold the same gradients, but differ in what their rules "
        "have learned, so their weights would drift apart. Nothing was clipped. Load the saved "
        "state on every rank, and call the Clipper equally often on each."
    )


def unmatched(patterns: Sequence[str]) -> str:
    return "".join(f"\nThe pattern {each!r} matches no parameter's name here." for each in patterns)
