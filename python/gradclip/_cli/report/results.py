"""The types of the report's results. `--json` prints a Summary, and docs/report.md explains it.

A class whose name begins with an underscore holds the keys that are always present. Its subclass
adds the optional keys.
"""

from typing import TypedDict

from gradclip._cli.report.run import Record, Rollback


class Culprit(TypedDict):
    """A micro-batch that tracing has blamed."""

    rank: int
    micro_batch: int
    norm: float | None
    ratio: float | None
    fields: Record


class Origin(TypedDict):
    """Where tracing has found that a NaN or an infinity began."""

    phase: str
    module: str | None
    parameter: str | None
    rank: int | None
    micro_batch: int | None
    fields: Record


class StepData(TypedDict, total=False):
    """What a step's line says about the data of that step."""

    fields: Record
    fields_rank: int
    only_batch: Record
    culprits: list[Culprit]
    culprits_unknown: str
    origin: Origin


class NonfiniteGradients(TypedDict, total=False):
    """What a step's line says about where its gradients are not finite."""

    nonfinite: list[str]
    nonfinite_count: int
    parameter_count: int
    last_nonfinite: str
    finite_from_layer: str


class Event(StepData, NonfiniteGradients):
    """A step that the report lists."""

    step: int
    grad_norm: float | None
    skip_reason: str | None


class _Spike(Event):
    ratio: float


class Spike(_Spike, total=False):
    """A step whose norm is `ratio` times the level of its neighbours."""

    layers: dict[str, float]


class SuspectRank(TypedDict):
    """A rank that is the only culprit far more often than chance explains."""

    rank: int
    steps: int
    of_steps: int
    ranks: int


class Trend(TypedDict):
    """The levels at the start and at the end of a slow change."""

    start: float
    end: float


class TwoLevels(TypedDict):
    """A stretch in which the norm alternates between two levels."""

    low: float
    high: float
    first_step: int
    last_step: int


class LargeStep(TypedDict):
    """One of the steps with the largest norms."""

    step: int
    grad_norm: float


class Shift(TypedDict):
    """A lasting change of the norm's level."""

    step: int
    before: float
    after: float


class ReplicaMismatch(TypedDict):
    """A parameter whose gradient differed between replicas."""

    step: int
    name: str
    ranks: list[int]


class AboveLimit(TypedDict):
    """The steps whose norms exceed --limit."""

    limit: float
    steps: int
    share: float


class Replay(TypedDict):
    """What the rule of --rule would have done."""

    rule: str
    clipped: int
    skipped: int
    clipped_steps: list[int]
    skipped_steps: list[int]
    spikes_caught: int


class _Summary(TypedDict):
    source: str
    format: str
    key: str
    steps: int
    first_step: int
    last_step: int
    logged_every: int
    steps_covered: int
    rollbacks: list[Rollback]
    clipped: int | None
    skipped: int | None
    skip_reasons: dict[str, int]
    nonfinite: int
    median_norm: float | None
    warm_up_until: int | None
    suggested_limit: float | None
    suggested_limit_clips: float | None
    suggested_limit_doubt: str | None
    trend: Trend | None
    second_level: TwoLevels | None
    largest_steps: list[LargeStep]
    shifts: list[Shift]
    spikes: list[Spike]
    lost_step_count: int
    lost_steps: list[Event]
    nonfinite_origins: dict[str, int]
    blamed_step_count: int
    blamed_steps: list[Event]
    suspect_rank: SuspectRank | None
    replica_mismatches: list[ReplicaMismatch]
    notes: list[str]
    health: dict[str, str]


class Summary(_Summary, total=False):
    """Everything that the report has found."""

    above_limit: AboveLimit
    replay: Replay
