"""Words the summary for a terminal."""

from collections.abc import Callable, Iterator

from gradclip._cli.report import advice
from gradclip._cli.report.run import Record
from gradclip._cli.report.summary import MOST_DETAILED

_MOST_LISTED = 20
_MOST_CULPRITS = 8
_REASONS = {"nonfinite": "non-finite", "overflow": "loss scale overflow", "refused": "refused"}
_DOUBTS = {
    "too_few_steps": f"there are too few steps; it takes {advice.FEWEST_STEPS} ordinary ones",
    "pinned": "these norms have been clipped already",
    "loss_scaled": "these norms look loss-scaled",
    "collapse": "the norm collapses; pick the steps before that with --to",
    "two_levels": "no one limit suits both levels: it would act on every high step, or on none",
    "level_changes": "no one limit suits a level that changes so much; use a rule that follows it, "
    "such as ZClip, or pick a stretch with --from and --to",
}


def shown(value: object) -> str:
    """A user's text cannot start a line of its own, or steer the terminal."""
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.5g}"
    return str(value) if str(value).isprintable() else repr(value)


def _share(count: int, summary: Record) -> str:
    return f"{count:,} ({count / summary['steps']:.1%})"


def _times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if 100 <= ratio < 1e6 else f"{ratio:.3g}x"


def _section(
    title: str, events: list[Record], describe: Callable[[Record], list[str]], unlisted: int = 0
) -> Iterator[str]:
    if events or unlisted:
        yield title
    for event in events[:_MOST_LISTED]:
        first, *rest = describe(event)
        yield f"  step {event['step']}: {first}"
        yield from (f"    {line}" for line in rest if line)
    if (more := max(0, len(events) - _MOST_LISTED) + unlisted) > 0:
        yield f"  and {more:,} more; see --json, or narrow the range with --from and --to"


def _value(value: object) -> str:
    if not isinstance(value, list):
        return shown(value)
    more = f", and {len(value) - _MOST_LISTED:,} more" if len(value) > _MOST_LISTED else ""
    return f"[{', '.join(map(_value, value[:_MOST_LISTED]))}{more}]"


def _fields(fields: Record) -> str:
    return ", ".join(f"{shown(name)}={_value(value)}" for name, value in fields.items())


def _culprit(culprit: Record) -> str:
    norm, ratio, fields = culprit["norm"], culprit["ratio"], _fields(culprit["fields"])
    size = (
        "non-finite" if norm is None or ratio is None else f"{norm:.4g}, {_times(ratio)} the usual"
    )
    where = f"rank {culprit['rank']}, micro-batch {culprit['micro_batch']}"
    return f"culprit: {where}: {size}" + (fields and f"; {fields}")


def _data(event: Record) -> list[str]:
    """The lines about a step's culprits and fields."""
    culprits = event.get("culprits", [])
    lines = [*map(_culprit, culprits[:_MOST_CULPRITS])]
    if len(culprits) > _MOST_CULPRITS:
        lines.append(f"and {len(culprits) - _MOST_CULPRITS} more culprits")
    if "only_batch" in event:
        lines.append(f"its only batch: {_fields(event['only_batch'])}")
    elif "culprits" in event and not culprits:
        lines.append("no rank or micro-batch stands out")
    fields = _fields(event["fields"])
    whose = f"on rank {event['fields_rank']}: " if "fields_rank" in event else ""
    return [*lines, fields and whose + fields]


def _blamed(event: Record) -> list[str]:
    norm = "non-finite" if event["grad_norm"] is None else f"{event['grad_norm']:.4g}"
    return [norm + _skipped(event), *_data(event)]


def _suspect(suspect: Record) -> str:
    return (
        f"rank {suspect['rank']} alone is to blame in {suspect['steps']:,} of the "
        f"{suspect['of_steps']:,} steps that blame one rank, far more than chance among "
        f"{suspect['ranks']:,}: check its hardware, unless it always reads the same shard of data"
    )


def _skipped(event: Record) -> str:
    reason = event["skip_reason"]
    return (
        "" if not reason else ", skipped" if reason in _REASONS else f", skipped by {shown(reason)}"
    )


def _spike(spike: Record) -> list[str]:
    grown = list(spike["layers"].items())[:3]
    layers = ", ".join(f"{shown(name)} {_times(ratio)}" for name, ratio in grown)
    first = f"{spike['grad_norm']:.4g}, {_times(spike['ratio'])} its neighbours{_skipped(spike)}"
    return [first, layers and f"grew most: {layers}", *_data(spike)]


def _origin(event: Record) -> str:
    count, total = event.get("nonfinite_count"), event.get("parameter_count")
    if count and count == total:
        return f"all {total:,} parameters are non-finite: look at the loss and the last layer"
    if "last_nonfinite" not in event:
        names = event.get("nonfinite")
        return f"from {shown(names[0])} on; the log does not say how far" if names else ""
    among = f" ({count:,} of {total:,} parameters)" if count and total else ""
    layer = event.get("finite_from_layer")
    rest = f"finite from {shown(layer)} on" if layer else "every later parameter is finite"
    return f"last non-finite: {shown(event['last_nonfinite'])}{among}; {rest}"


def _lost(event: Record) -> list[str]:
    first, *rest = _blamed(event)
    return [first, _origin(event), *rest]


def _counts(summary: Record) -> Iterator[str]:
    if summary["logged_every"] > 1:
        yield (
            f"steps: {summary['steps']:,} samples of {summary['steps_covered']:,} steps, one every "
            f"{summary['logged_every']:,}; a spike between them does not show"
        )
    else:
        yield f"steps: {summary['steps']:,}"
    if rollbacks := summary["rollbacks"]:
        each = [f"after step {r['after_step']} to step {r['resumed_at']}" for r in rollbacks[:3]]
        more = f" and {len(rollbacks) - 3:,} more" if len(rollbacks) > 3 else ""
        yield f"rollback: {', '.join(each)}{more}; the abandoned steps are left out"
    clipped = summary["clipped"]
    yield f"clipped: {'not recorded' if clipped is None else _share(clipped, summary)}"
    if summary["skipped"] is None:
        yield f"non-finite: {_share(summary['nonfinite'], summary)}"
    else:
        yield f"skipped: {_share(summary['skipped'], summary)}"
        for reason, count in summary["skip_reasons"].items():
            yield f"  {_REASONS.get(reason) or shown(reason)}: {count:,}"
    if above := summary.get("above_limit"):
        yield f"above {above['limit']:g}: {_share(above['steps'], summary)}"


def _levels(summary: Record) -> Iterator[str]:
    if summary["median_norm"] is not None:
        yield f"median norm: {summary['median_norm']:.3g}"
    if summary["warm_up_until"] is not None:
        yield f"warm-up: until step {summary['warm_up_until']}"
    if trend := summary["trend"]:
        way = "decline" if trend["end"] < trend["start"] else "rise"
        yield f"whole run: a slow {way}, from {trend['start']:.3g} to {trend['end']:.3g}"
    if level := summary["second_level"]:
        yield (
            f"two levels: near {level['high']:.3g} and {level['low']:.3g}, from step "
            f"{level['first_step']} to {level['last_step']}; the higher is too frequent for spikes"
        )
    if not (limit := summary["suggested_limit"]):
        return
    share = f"would clip {summary['suggested_limit_clips']:.1%} of all steps"
    if doubt := summary["suggested_limit_doubt"]:
        yield f"suggested limit: none, since {_DOUBTS[doubt]}"
        yield f"  the {advice.PERCENTILE}th percentile, {limit:g}, {share}"
    else:
        yield f"suggested limit: {limit:g} (the {advice.PERCENTILE}th percentile), which {share}"


def _largest(summary: Record) -> Iterator[str]:
    if steps := summary["largest_steps"]:
        which = "largest"
        if summary["first_step"] <= (summary["warm_up_until"] or -1) < summary["last_step"]:
            which = "largest after the warm-up"
        yield f"{which}: " + ", ".join(f"{s['grad_norm']:.4g} at step {s['step']}" for s in steps)


def _replay(replay: Record, summary: Record) -> Iterator[str]:
    yield f"replay of {shown(replay['rule'])}:"
    for verb, past in (("clip", "clipped"), ("skip", "skipped")):
        steps = replay[f"{past}_steps"]
        listed = ", ".join(map(str, steps[:_MOST_LISTED])) + ", ..." * (len(steps) > _MOST_LISTED)
        yield f"  would {verb}: {_share(replay[past], summary)}" + (
            listed and f", at steps {listed}"
        )
    if spikes := summary["spikes"]:
        yield f"  spikes clipped or skipped: {replay['spikes_caught']:,} of {len(spikes):,}"
    if summary["logged_every"] > 1:
        yield "  the rule saw only the samples; in the run it would see every step"


def lines(summary: Record) -> Iterator[str]:
    yield f"log: {shown(summary['source'])} ({summary['format']}, {shown(summary['key'])})"
    yield from (f"note: {shown(note)}" for note in [*summary["notes"], *summary["health"].values()])
    yield from _counts(summary)
    yield from _levels(summary)
    yield from _section(
        "lasting shifts:",
        summary["shifts"],
        lambda s: [f"from {s['before']:.3g} to {s['after']:.3g}"],
    )
    spikes = summary["spikes"]
    yield from _section(f"spikes: {len(spikes):,}, worst first", spikes, _spike)
    if "unmeasured" in summary["health"]:
        yield "spikes: unknown"
    elif not spikes:
        is_pinned = "pinned" in summary["health"]
        yield "spikes: none that these norms can show" if is_pinned else "spikes: none"
        yield from _largest(summary)
    elif summary["format"] == "gradclip log" and not any(s.get("layers") for s in spikes):
        yield "  no recorded layer grew; the Clipper's layers= option records them all"
    spike_steps = {spike["step"] for spike in spikes}
    others = [event for event in summary["lost_steps"] if event["step"] not in spike_steps]
    unlisted = summary["lost_step_count"] - len(summary["lost_steps"])
    yield from _section("other skipped or non-finite steps:", others, _lost, unlisted)
    if len(others) > _MOST_LISTED and (origins := summary["nonfinite_origins"]):
        among = f", in the first {MOST_DETAILED}" if unlisted else ""
        names = ", ".join(f"{shown(name)} ({count:,})" for name, count in origins.items())
        yield f"most often the last non-finite{among}: {names}"
    listed = spike_steps | {event["step"] for event in others}
    blamed = [event for event in summary["blamed_steps"] if event["step"] not in listed]
    unlisted = summary["blamed_step_count"] - len(summary["blamed_steps"])
    yield from _section("other steps with culprits:", blamed, _blamed, unlisted)
    if summary["suspect_rank"]:
        yield _suspect(summary["suspect_rank"])
    yield from _section(
        "replicas that differ:",
        summary["replica_mismatches"],
        lambda found: [f"{shown(found['name'])} on ranks {found['ranks']}"],
    )
    if "replay" in summary:
        yield from _replay(summary["replay"], summary)
