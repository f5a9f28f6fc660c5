"""Words the summary for a terminal."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from gradclip._cli.report import advice
from gradclip._cli.report.results import (
    Culprit,
    Event,
    Origin,
    Replay,
    ReplicaMismatch,
    Shift,
    Spike,
    Summary,
)
from gradclip._cli.report.run import Record
from gradclip._cli.report.summary import MOST_DETAILED

_MOST_LISTED = 20
_MOST_CULPRITS = 8
_MOST_LAYERS = 3
_MOST_ROLLBACKS = 3
_SKIP_REASONS = {
    "nonfinite": "non-finite",
    "overflow": "loss scale overflow",
    "refused": "refused",
    "interrupted": "the backward pass raised",
}
_DOUBTS = {
    "too_few_steps": f"there are too few steps; it takes {advice.FEWEST_STEPS} ordinary ones",
    "pinned": "these norms have been clipped already",
    "loss_scaled": "these norms look loss-scaled",
    "collapse": "the norm collapses; pick the steps before that with --to",
    "two_levels": "no one limit suits both levels: it would act on every high step, or on none",
    "level_changes": "no one limit suits a level that changes so much; use a rule that follows it, "
    "such as ZClip, or pick a stretch with --from and --to",
}

_Entry = TypeVar("_Entry", Event, Spike, Shift, ReplicaMismatch)


def shown(value: object) -> str:
    """Formats a value from the log. Text is quoted if it could start a line or steer a terminal."""
    if isinstance(value, float):
        if value.is_integer() and abs(value) < 1e15:
            return f"{value:.0f}"
        return f"{value:.5g}"
    return str(value) if str(value).isprintable() else repr(value)


def lines(summary: Summary) -> Iterator[str]:
    """Yields the lines that `gradclip report` prints."""
    yield f"log: {shown(summary['source'])} ({summary['format']}, {shown(summary['key'])})"
    for note in [*summary["notes"], *summary["health"].values()]:
        yield f"note: {shown(note)}"
    yield from _counts(summary)
    yield from _levels(summary)
    yield from _suggested_limit(summary)
    yield from _section("lasting shifts:", summary["shifts"], _shift)
    yield from _spikes(summary)
    yield from _other_steps(summary)
    if suspect := summary["suspect_rank"]:
        yield (
            f"rank {suspect['rank']} alone is to blame in {suspect['steps']:,} of the "
            f"{suspect['of_steps']:,} steps that blame one rank, far more than chance among "
            f"{suspect['ranks']:,}: check its hardware, unless it always reads the same shard of "
            "data"
        )
    yield from _section("replicas that differ:", summary["replica_mismatches"], _mismatch)
    if "replay" in summary:
        yield from _replay(summary["replay"], summary)


def _counts(summary: Summary) -> Iterator[str]:
    if summary["logged_every"] > 1:
        yield (
            f"steps: {summary['steps']:,} samples of {summary['steps_covered']:,} steps, one every "
            f"{summary['logged_every']:,}; a spike between them does not show"
        )
    else:
        yield f"steps: {summary['steps']:,}"
    if rollbacks := summary["rollbacks"]:
        listed = ", ".join(
            f"after step {rollback['after_step']} to step {rollback['resumed_at']}"
            for rollback in rollbacks[:_MOST_ROLLBACKS]
        )
        if len(rollbacks) > _MOST_ROLLBACKS:
            listed += f" and {len(rollbacks) - _MOST_ROLLBACKS:,} more"
        yield f"rollback: {listed}; the abandoned steps are left out"
    if summary["clipped"] is None:
        yield "clipped: not recorded"
    else:
        yield f"clipped: {_share(summary['clipped'], summary)}"
    if summary["skipped"] is None:
        yield f"non-finite: {_share(summary['nonfinite'], summary)}"
    else:
        yield f"skipped: {_share(summary['skipped'], summary)}"
        for reason, count in summary["skip_reasons"].items():
            yield f"  {_SKIP_REASONS.get(reason) or shown(reason)}: {count:,}"
    if above := summary.get("above_limit"):
        yield f"above {above['limit']:g}: {_share(above['steps'], summary)}"


def _levels(summary: Summary) -> Iterator[str]:
    if summary["median_norm"] is not None:
        yield f"median norm: {summary['median_norm']:.3g}"
    if summary["warm_up_until"] is not None:
        yield f"warm-up: until step {summary['warm_up_until']}"
    if trend := summary["trend"]:
        direction = "decline" if trend["end"] < trend["start"] else "rise"
        yield f"whole run: a slow {direction}, from {trend['start']:.3g} to {trend['end']:.3g}"
    if level := summary["second_level"]:
        yield (
            f"two levels: near {level['high']:.3g} and {level['low']:.3g}, from step "
            f"{level['first_step']} to {level['last_step']}; the higher is too frequent for spikes"
        )


def _suggested_limit(summary: Summary) -> Iterator[str]:
    limit = summary["suggested_limit"]
    if not limit:
        return
    effect = f"would clip {summary['suggested_limit_clips']:.1%} of all steps"
    if doubt := summary["suggested_limit_doubt"]:
        yield f"suggested limit: none, since {_DOUBTS[doubt]}"
        yield f"  the {advice.PERCENTILE}th percentile, {limit:g}, {effect}"
    else:
        yield f"suggested limit: {limit:g} (the {advice.PERCENTILE}th percentile), which {effect}"


def _spikes(summary: Summary) -> Iterator[str]:
    if spikes := summary["spikes"]:
        yield from _section(f"spikes: {len(spikes):,}, worst first", spikes, _spike)
        if summary["format"] == "gradclip log" and not any(spike.get("layers") for spike in spikes):
            yield "  no recorded layer grew; the Clipper's layers= option records them all"
        return
    if "unmeasured" in summary["health"]:
        yield "spikes: unknown"
        return
    if "pinned" in summary["health"]:
        yield "spikes: none that these norms can show"
    else:
        yield "spikes: none"
    if largest := summary["largest_steps"]:
        title, warm_up_end = "largest", summary["warm_up_until"]
        if warm_up_end is not None and summary["first_step"] <= warm_up_end < summary["last_step"]:
            title = "largest after the warm-up"
        listed = ", ".join(f"{each['grad_norm']:.4g} at step {each['step']}" for each in largest)
        yield f"{title}: {listed}"


def _other_steps(summary: Summary) -> Iterator[str]:
    """Yields the lost steps and the blamed steps that are not listed as spikes."""
    listed = {spike["step"] for spike in summary["spikes"]}
    lost = [event for event in summary["lost_steps"] if event["step"] not in listed]
    omitted = summary["lost_step_count"] - len(summary["lost_steps"])
    taken = [event for event in lost if _was_taken(event)]
    others = [event for event in lost if not _was_taken(event)]
    yield from _section("other skipped or non-finite steps:", others, _event, omitted)
    yield from _section(
        "steps that met a NaN, but had finite gradients and were taken:", taken, _taken
    )
    origins = Counter(_place(event["origin"]) for event in lost if "origin" in event)
    if len(lost) > _MOST_LISTED and origins:
        title = "most frequent origins"
        if omitted:
            title += f", in the first {MOST_DETAILED}"
        places = ", ".join(f"{place} ({count:,})" for place, count in origins.most_common(3))
        yield f"{title}: {places}"
    unexplained = [each for each in lost if each["grad_norm"] is None and "origin" not in each]
    if any("culprits" in event for event in unexplained):
        yield (
            "where the NaN began is not known in steps without an origin, although they were "
            "traced: give the Clipper the model itself, or run the batch in gradclip.find_nonfinite"
        )
    elif unexplained:
        yield (
            "where the NaN began is not known: to measure it, train with gradclip's trace=True, or "
            "run the batch in gradclip.find_nonfinite"
        )

    listed |= {event["step"] for event in lost}
    blamed = [event for event in summary["blamed_steps"] if event["step"] not in listed]
    omitted = summary["blamed_step_count"] - len(summary["blamed_steps"])
    yield from _section("other steps with culprits:", blamed, _event, omitted)


def _replay(replay: Replay, summary: Summary) -> Iterator[str]:
    yield f"replay of {shown(replay['rule'])}:"
    for verb, steps in (("clip", replay["clipped_steps"]), ("skip", replay["skipped_steps"])):
        line = f"  would {verb}: {_share(len(steps), summary)}"
        if steps:
            line += ", at steps " + ", ".join(map(str, steps[:_MOST_LISTED]))
        if len(steps) > _MOST_LISTED:
            line += ", ..."
        yield line
    if spikes := summary["spikes"]:
        yield f"  spikes clipped or skipped: {replay['spikes_caught']:,} of {len(spikes):,}"
    if summary["logged_every"] > 1:
        yield "  the rule saw only the samples; in the run it would see every step"


def _section(
    title: str,
    entries: Sequence[_Entry],
    describe: Callable[[_Entry], Iterator[str]],
    omitted: int = 0,
) -> Iterator[str]:
    """Yields a title and the first entries. `omitted` counts entries that the summary lacks."""
    if entries or omitted:
        yield title
    for entry in entries[:_MOST_LISTED]:
        headline, *details = describe(entry)
        yield f"  step {entry['step']}: {headline}"
        for detail in details:
            yield f"    {detail}"
    more = max(0, len(entries) - _MOST_LISTED) + omitted
    if more:
        yield f"  and {more:,} more; see --json, or narrow the range with --from and --to"


def _shift(shift: Shift) -> Iterator[str]:
    yield f"from {shift['before']:.3g} to {shift['after']:.3g}"


def _mismatch(mismatch: ReplicaMismatch) -> Iterator[str]:
    yield f"{shown(mismatch['name'])} on ranks {mismatch['ranks']}"


def _spike(spike: Spike) -> Iterator[str]:
    yield f"{spike['grad_norm']:.4g}, {_times(spike['ratio'])} its neighbours{_skipped(spike)}"
    if grown := list(spike["layers"].items())[:_MOST_LAYERS]:
        yield "grew most: " + ", ".join(f"{shown(name)} {_times(ratio)}" for name, ratio in grown)
    yield from _data(spike)


def _event(event: Event) -> Iterator[str]:
    norm = "non-finite" if event["grad_norm"] is None else f"{event['grad_norm']:.4g}"
    yield norm + _skipped(event)
    if gradients := _nonfinite_gradients(event):
        yield gradients
    yield from _data(event)


def _was_taken(event: Event) -> bool:
    return event["grad_norm"] is not None and not event["skip_reason"]


def _taken(event: Event) -> Iterator[str]:
    yield f"gradient norm {event['grad_norm']:.4g}"
    yield from _data(event)


def _skipped(event: Event) -> str:
    reason = event["skip_reason"]
    if not reason:
        return ""
    if reason in _SKIP_REASONS:
        return ", skipped"
    return f", skipped by {shown(reason)}"


def _nonfinite_gradients(event: Event) -> str | None:
    """Says how far the NaN has spread. The order of the parameters does not show its origin."""
    names = event.get("nonfinite", [])
    count, total = event.get("nonfinite_count"), event.get("parameter_count")
    if count and count == total:
        return f"non-finite gradients: all {total:,} parameters"
    if not names:
        return None
    text = "non-finite gradients: " + ", ".join(map(shown, names[:_MOST_LAYERS]))
    if max(len(names), count or 0) > _MOST_LAYERS:
        text += ", ..."
    if count and total:
        text += f" ({count:,} of {total:,} parameters)"
    return text


def _place(origin: Origin) -> str:
    phase, module = origin["phase"], origin["module"]
    if origin["parameter"] is not None:
        return f"the weight {shown(origin['parameter'])}"
    place = f"the {shown(phase)}"
    if phase in ("forward", "backward"):
        place += " pass"
    if module is None:
        return place
    return f"{place} of {shown(module) if module else 'the model'}"


def _origin(origin: Origin) -> str:
    text = f"origin: {_place(origin)}"
    if origin["rank"] is not None:
        text += f", rank {origin['rank']}"
    if origin["micro_batch"] is not None:
        text += f", micro-batch {origin['micro_batch']}"
    if origin["fields"]:
        text += f"; {_fields(origin['fields'])}"
    return text


def _data(event: Event) -> Iterator[str]:
    """Yields the lines about a step's origin, culprits and fields."""
    if "origin" in event:
        yield _origin(event["origin"])
    culprits = event.get("culprits", [])
    yield from map(_culprit, culprits[:_MOST_CULPRITS])
    if len(culprits) > _MOST_CULPRITS:
        yield f"and {len(culprits) - _MOST_CULPRITS} more culprits"
    if "only_batch" in event:
        yield f"its only batch: {_fields(event['only_batch'])}"
    elif "culprits_unknown" in event:
        yield f"culprits were not measured: {shown(event['culprits_unknown'])}"
    elif "culprits" in event and not culprits and "origin" not in event:
        yield "no rank or micro-batch stands out"
    if event["fields"] and "fields_rank" in event:
        yield f"on rank {event['fields_rank']}: {_fields(event['fields'])}"
    elif event["fields"]:
        yield _fields(event["fields"])


def _culprit(culprit: Culprit) -> str:
    text = f"culprit: rank {culprit['rank']}, micro-batch {culprit['micro_batch']}: "
    if culprit["norm"] is None or culprit["ratio"] is None:
        text += "non-finite"
    else:
        text += f"{culprit['norm']:.4g}, {_times(culprit['ratio'])} the usual"
    if culprit["fields"]:
        text += f"; {_fields(culprit['fields'])}"
    return text


def _fields(fields: Record) -> str:
    texts = {name: _field_value(value) for name, value in fields.items()}
    if "loss" in fields and fields["loss"] is None:  # The log has null for a NaN or an infinity.
        texts["loss"] = "non-finite"
    return ", ".join(f"{shown(name)}={text}" for name, text in texts.items())


def _field_value(value: object) -> str:
    if not isinstance(value, list):
        return shown(value)
    items = ", ".join(map(_field_value, value[:_MOST_LISTED]))
    if len(value) > _MOST_LISTED:
        items += f", and {len(value) - _MOST_LISTED:,} more"
    return f"[{items}]"


def _share(count: int, summary: Summary) -> str:
    return f"{count:,} ({count / summary['steps']:.1%})"


def _times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if 100 <= ratio < 1e6 else f"{ratio:.3g}x"
