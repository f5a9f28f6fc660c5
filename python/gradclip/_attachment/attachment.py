"""What an adapter clips through."""

import math
import operator
import warnings
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from gradclip._attachment.limits import FrameworkLimits, wants_limit
from gradclip._attachment.states import States
from gradclip._clipper.clipper import Clipper
from gradclip._clipper.report import Report
from gradclip._find.parameters import refuse_if_used_up
from gradclip._rules import Rule

if TYPE_CHECKING:
    from gradclip import PendingClip


class Attachment(States):
    """An adapter's tools: it changes a framework's objects, clips, and carries the state.

    It keeps one Clipper for each set of parameters that the framework clips, under a key that the
    adapter chooses and that checkpoints store. The arguments are those of `attach`; bad ones
    raise TypeError or ValueError here, not at the first step.

    Attributes:
        target: The object that was given to `attach`.
        report: The latest step's report, or None.
        rule: The user's rule, or None if the framework's limit applies.
        wants_limit: Whether that rule is text with ``auto`` in it, for the framework's limit.
        model: The user's model, or None.
        options: The user's keywords for each Clipper.
        keywords: All that the user gave to `attach`, to attach a copy in the same way.
        fields: What the adapter wants in the coming log lines, such as ``trainer_step``.
    """

    def __init__(
        self,
        rule: Any = None,
        norm_type: float | str | None = None,
        eps: float | None = None,
        model: Any = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if rule is not None and (norm_type is not None or eps is not None):
            raise ValueError(
                "norm_type= and eps= go with the framework's limit; set them on the rule"
            )
        self.report: Report | None = None
        self.rule = rule
        model = refuse_if_used_up(model, "model=")
        self.model = list(model) if isinstance(model, Iterator) else model
        self.options = {**options, "groups": [_listed(each) for each in options.get("groups", ())]}
        self.keywords = dict(
            self.options, rule=rule, norm_type=norm_type, eps=eps, model=self.model
        )
        self.fields: dict[str, Any] = {}
        self.wants_limit = wants_limit(rule)
        self._limits = FrameworkLimits(norm_type, 1e-6 if eps is None else eps)
        self._models: dict[str, Any] = {}  # The framework's, as each Clipper last got it.
        self._caps: dict[str, float] = {}  # The limit that each Clipper's "auto" stands for.
        self._open: dict[str, Rule] = {}  # The limit applied since each Clipper's last step.
        self._stepping: dict[str, Clipper] = {}  # Those whose `step` is running.
        self._warned: set[str] = set()
        trial: dict[str, Any] = {**self.options, "log": None}
        Clipper([], self._own_rule(math.inf), **trial)
        Clipper([] if self.model is None else self.model)

    def clipper(self, key: str, default_model: Any, **layout_keywords: Any) -> Clipper:
        """The Clipper for `key`. The first call makes it, and restores its saved state.

        Args:
            key: Names one set of parameters, in checkpoints too.
            default_model: The framework's model or parameters, unless the user gave `model=`.
            **layout_keywords: Keywords of `Clipper`, such as `layout` and `name`. They are read by
                the first call alone, and the user's keywords win.
        """
        clipper = self._clippers.get(key)
        if clipper is None:
            model = default_model if self.model is None else self.model
            rule = self._own_rule(self._caps.get(key, math.inf))
            clipper = Clipper(model, rule, **{**layout_keywords, **self.options})
            self._tally.start_from(key, clipper)
            if key in self._saved:
                self._restore(key, clipper, self._saved[key])
                del self._saved[key]
            self._clippers[key] = clipper
            if key in self._stepping:  # Its closure has brought a new cap; the step goes on here.
                vars(self._stepping[key]).update(vars(clipper))
        elif self.model is not None or _same(default_model, self._models[key]):
            return clipper
        else:
            clipper.model = default_model
        self._models[key] = list(default_model) if type(default_model) is list else default_model
        return clipper

    def prepare(
        self,
        key: str,
        default_model: Any,
        optimizer: Any = None,
        *,
        limit: float | None = None,
        algorithm: Any = "norm",
        norm_type: float | str = 2.0,
        layout_keywords: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> "PendingClip":
        """`Clipper.prepare`, by the user's rule or else by the framework's limit. Sets `report`.

        Args:
            key: As in `clipper`; so are `default_model` and `layout_keywords`.
            optimizer: As in `Clipper.prepare`; so are the other `keywords`.
            limit: The framework's limit. None, 0 and anything below 0 turn it off.
            algorithm: The framework's: "norm" or "value", as text or as an enum's member.
            norm_type: The framework's, unless the user gave one.
        """
        self._choose_rule(key, limit, algorithm, norm_type, keywords)
        clipper = self.clipper(key, default_model, **layout_keywords or {})
        pending = clipper.prepare(optimizer, **keywords)
        self.report = pending.report
        if "rule" in keywords:
            self._open[key] = keywords["rule"]
        return pending

    def step(
        self,
        key: str,
        default_model: Any,
        optimizer: Any,
        *,
        limit: float | None = None,
        algorithm: Any = "norm",
        norm_type: float | str = 2.0,
        layout_keywords: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> Report:
        """`Clipper.step`, with the arguments of `prepare`. Sets `report`.

        With no `limit`, that of a `prepare` since the last `step` still holds.
        """
        if limit is None and key in self._open:
            keywords.setdefault("rule", self._open[key])
        self._choose_rule(key, limit, algorithm, norm_type, keywords)
        clipper = self.clipper(key, default_model, **layout_keywords or {})
        self._stepping[key] = clipper
        try:
            self.report = clipper.step(optimizer, **keywords)
        finally:
            self._stepping.pop(key, None)
            self._open.pop(key, None)
        return self.report

    def recent(self) -> dict[str, Any]:
        """What all Clippers have done since the last call, for a logger that samples steps.

        The keys are those of `Clipper.totals`: the counts "steps", "skipped" and "clipped", and
        "largest_norm", which is None if no norm was finite.
        """
        for key, clipper in self._clippers.items():
            self._tally.count(key, clipper)
        return self._tally.take()

    def warn_once(self, message: str) -> None:
        """Warns, unless this attachment has already said the same."""
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(f"gradclip: {message}", stacklevel=2)

    def say_if_replaced(self, limit: float | None) -> None:
        """Warns once if the user's rule replaces a `limit` that is on. `prepare` does this too."""
        replaced = self.rule is not None and not self.wants_limit and 0 < (limit or 0) < math.inf
        if replaced and "limit" not in self._warned:
            self._warned.add("limit")
            self.warn_once(f"{self.rule!r} replaces the limit of {limit}")

    def forget(self) -> None:
        """Starts afresh: drops all Clippers and their state."""
        super().forget()
        self._open.clear()

    def put_away(self) -> None:
        """Keeps the state, and lets go of the Clippers and their models."""
        super().put_away()
        self._models.clear()

    def _own_rule(self, cap: float) -> Any:
        if self.rule is None:
            return self._limits.rule(None, "norm", 2.0)
        return Rule.parse(self.rule, cap) if self.wants_limit else self.rule

    def _choose_rule(
        self, key: str, limit: Any, algorithm: Any, norm_type: Any, keywords: dict[str, Any]
    ) -> None:
        """Completes `keywords` with the rule and the fields."""
        given = keywords.get("fields")  # Not copied, since a closure may still add its loss.
        keywords["fields"] = self.fields if given is None else ChainMap(given, self.fields)
        if self.rule is None:
            if "rule" not in keywords:
                keywords["rule"] = self._limits.rule(limit, algorithm, norm_type)
        elif limit is not None:
            self.say_if_replaced(limit)
            if self.wants_limit and limit != math.inf:  # An infinite limit only asks for the norm.
                self._set_cap(key, float(limit) if limit > 0 else math.inf)

    def _set_cap(self, key: str, cap: float) -> None:
        if cap != self._caps.get(key, math.inf):
            self._caps[key] = cap
            if key in self._clippers:
                self._tally.count(key, self._clippers[key])
                self._saved[key] = self._clippers.pop(key).state_dict()


def _same(model: Any, known: Any) -> bool:
    if type(model) is list and type(known) is list:
        return len(model) == len(known) and all(map(operator.is_, model, known))
    return model is known


def _listed(group: Any) -> Any:
    """Several Clippers read a group, so its params may not be a generator."""
    once = isinstance(group, Mapping) and isinstance(group.get("params"), Iterator)
    return (
        {**group, "params": list(refuse_if_used_up(group["params"], "params"))} if once else group
    )
