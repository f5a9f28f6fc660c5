"""What an adapter clips through. docs/frameworks/adapters.md shows all its public members."""

import functools
import json
import math
import os
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from gradclip._clip.checkpoints import was_absent
from gradclip._clip.clipper import Clipper
from gradclip._clip.report import Report
from gradclip._clip.step import PendingClip
from gradclip._rules import Rule
from gradclip._torch.parameters import materialize_iterator
from gradclip.integrations._attachment.clippers import Clippers, warn_afresh
from gradclip.integrations._attachment.patches import Patches, holder_of, require
from gradclip.integrations._attachment.stock import StockClip
from gradclip.integrations._attachment.versions import require_version

_FILE = "gradclip.json"

# The same settings give the same object, which a Clipper then need not examine again.
_from_settings = functools.lru_cache(maxsize=16)(Rule.from_settings)


class Attachment:
    """An adapter's tools: it changes a framework's objects, clips, and carries the state.

    It keeps one Clipper for each set of parameters that the framework clips, under a key that the
    adapter chooses and that checkpoints store. The arguments are those of `attach`; bad ones
    raise TypeError or ValueError here, not at the first step.

    Attributes:
        target: The object that was given to `attach`.
        report: The latest step's report, or None.
        rule: The user's rule, or None.
        wants_limit: Whether that rule is text with ``auto`` in it, for the framework's limit.
        keeps_limit: Whether the framework's limit applies: there is no rule, or it only skips.
        norm_type: The user's for that limit, or None; so is `eps`.
        model: The user's model, or None.
        options: The user's keywords for each Clipper.
        fields: What the adapter wants in the coming log lines, such as ``trainer_step``.
        traces: Whether the user has asked for ``trace=``. An adapter then calls `clipper` before
            the first backward pass, and `note` before each.
    """

    STATE_KEY = "gradclip"
    """The key under which the state goes into a framework's checkpoint."""

    def __init__(
        self,
        rule: Any = None,
        norm_type: float | str | None = None,
        eps: float | None = None,
        model: Any = None,
        *,
        check_version: bool = True,
        replace_clip: bool = False,
        **options: Any,
    ) -> None:
        self.target: Any = None
        self.report: Report | None = None
        self.rule = rule
        self.model = materialize_iterator(model, "model=")
        self.options = {**options, "groups": [_listed(each) for each in options.get("groups", ())]}
        self.fields: dict[str, Any] = {}
        self.traces = bool(options.get("trace"))
        parts = rule if isinstance(rule, list | tuple) else [rule]
        self.wants_limit = any(isinstance(p, str | Mapping) and Rule.wants_limit(p) for p in parts)
        self.norm_type, self.eps = norm_type, eps
        if not (isinstance(check_version, bool) and isinstance(replace_clip, bool)):
            raise TypeError("check_version and replace_clip must be True or False, without quotes")
        self._check_version, self._replace_clip = check_version, replace_clip
        self._stock_clips: list[StockClip] = []
        self._patches = Patches(owner=self)
        measuring = self._framework_rule(None, "norm", 2.0)  # This checks norm_type and eps.
        if rule is None:
            rule = measuring
        self._clippers = Clippers(functools.partial(_with_cap, rule, self.wants_limit))
        self._warned: set[str] = set()
        self._has_replaced_limit = False
        self._has_loaded = self._expects_state = False  # Since the last step.
        trial: dict[str, Any] = {**self.options, "log": None}
        engine = Clipper([], _with_cap(rule, self.wants_limit, math.inf), **trial)._engine
        self.keeps_limit = self.rule is None or (engine.only_skips() and not self.wants_limit)
        if not self.keeps_limit and (norm_type is not None or eps is not None):
            raise ValueError(
                "norm_type= and eps= go with the framework's limit, which this rule replaces; set "
                "them on the rule"
            )
        Clipper([] if self.model is None else self.model)

    # Clipping.

    def clipper(self, key: str, default_model: Any, **layout_keywords: Any) -> Clipper:
        """The Clipper for `key`. The first call makes it, and restores its saved state.

        Args:
            key: Names one set of parameters, in checkpoints too.
            default_model: The framework's model or parameters, unless the user gave `model=`.
            **layout_keywords: Keywords of `Clipper`, such as `layout` and `name`. They are read by
                the first call alone, and the user's keywords win.
        """
        model = default_model if self.model is None else self.model
        return self._clippers.get(key, model, {**layout_keywords, **self.options})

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
    ) -> PendingClip:
        """`Clipper.prepare`, by the user's rule or else by the framework's limit. Sets `report`.

        Args:
            key: As in `clipper`; so are `default_model` and `layout_keywords`.
            optimizer: As in `Clipper.prepare`; so are the other `keywords`.
            limit: The framework's limit. 0 and anything below turn it off. With None, that of an
                earlier call in this step still holds.
            algorithm: The framework's: "norm" or "value", as text or as an enum's member.
            norm_type: The framework's, unless the user gave one.
        """
        self._choose_rule(key, limit, algorithm, norm_type, keywords)
        clipper = self._for_a_step(key, default_model, layout_keywords)
        pending = clipper.prepare(optimizer, **keywords)
        self.report = pending.report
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
        """`Clipper.step`, with the arguments of `prepare`. Sets `report`."""
        self._choose_rule(key, limit, algorithm, norm_type, keywords)
        clipper = self._for_a_step(key, default_model, layout_keywords)
        self.report = clipper.step(optimizer, **keywords)
        return self.report

    def _choose_rule(
        self, key: str, limit: Any, algorithm: Any, norm_type: Any, keywords: dict[str, Any]
    ) -> None:
        """Completes `keywords` with the rule and the fields."""
        given = keywords.get("fields")  # Not copied, since a closure may still add its loss.
        keywords["fields"] = self.fields if given is None else ChainMap(given, self.fields)
        if self.keeps_limit:
            if limit is not None or norm_type != 2:
                keywords.setdefault("rule", self._framework_rule(limit, algorithm, norm_type))
        elif limit is None or limit == math.inf:  # An infinite limit only asks for the norm.
            pass
        elif self.wants_limit:
            self._clippers.set_cap(key, float(limit) if limit > 0 else math.inf)
        elif limit > 0 and not self._has_replaced_limit:
            self._has_replaced_limit = True
            self.warn_once(f"{self.rule!r} replaces the limit of {limit}")

    def _framework_rule(self, limit: float | None, algorithm: Any, norm_type: float | str) -> Rule:
        """A limit of None, 0 or less only measures."""
        order = norm_type if self.norm_type is None else self.norm_type
        held = 0.0 if limit is None or float(limit) < 0 else float(limit)
        return _from_settings(held, algorithm, order, 1e-6 if self.eps is None else self.eps)

    def _for_a_step(self, key: str, model: Any, keywords: Mapping[str, Any] | None) -> Clipper:
        for clip in self._stock_clips:
            clip.check()
        clipper = self.clipper(key, model, **keywords or {})
        if self._expects_state and not self._has_loaded and clipper.state_dict()["learned"]:
            self.warn_once(
                "the optimizer has been resumed, but not the rule, which starts afresh. Attach "
                "before loading; if the checkpoint has no place for the rule's state, save and "
                "load the handle beside it"
            )
        self._has_loaded = self._expects_state = False
        return clipper

    def note(self, inputs: Any = None, /, **fields: Any) -> None:
        """`Clipper.note`, for each Clipper that has been made."""
        if self.traces:
            for clipper in self._clippers.live():
                clipper.note(inputs, **fields)

    def recent(self) -> dict[str, Any]:
        """What all Clippers have done since the last call, for a logger that samples steps.

        The keys are those of `Clipper.totals`: the counts "steps", "skipped" and "clipped", and
        "largest_norm", which is None if no norm was finite.
        """
        return self._clippers.take_recent()

    def warn_once(self, message: str) -> None:
        """Warns, unless this attachment has already said the same."""
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(f"gradclip: {message}", stacklevel=2)

    # Changing a framework's objects. No class is ever changed.

    def require(self, target: Any, *names: str) -> None:
        """Raises RuntimeError, and names the attribute, unless `target` has all of `names`."""
        require(target, *names)

    def require_version(self, distribution: str, oldest: str, newest: str) -> None:
        """Raises RuntimeError unless the imported framework's version is in this range, or the
        user has passed ``check_version=False``. Call it before changing anything.

        Only major and minor count: ``require_version("megatron-core", "0.16", "0.21")`` takes
        0.21.3 too.
        """
        if self._check_version:
            require_version(distribution, oldest, newest)

    def require_stock_clip(
        self, package: str | tuple[str, ...], target: Any, *names: str, final: bool = False
    ) -> None:
        """Raises RuntimeError if one of these methods of `target`, which will no longer run, is
        not `package`'s own; unless the user has passed ``replace_clip=True``. Call it before
        changing anything. A method that this version lacks is passed over.

        Some trainers patch a class only while they train, so each step checks the class again.
        With `final` it checks `target` too: for methods without which the clip would be lost.
        """
        if self._replace_clip:
            return
        packages = (package,) if isinstance(package, str) else package
        for name in names:
            StockClip(target, name, packages).check()
            for owner in (type(target), target) if final else (type(target),):
                clip = StockClip(owner, name, packages)
                self._stock_clips.append(clip)
                self.on_detach(functools.partial(self._stock_clips.remove, clip))

    def claim(self, target: Any) -> None:
        """Detaches whichever other attachment holds `target`, so that nothing is clipped twice.
        `add`, `wrap` and `mute` do so too."""
        self._patches.claim(target)

    def holder(self, target: Any) -> "Attachment | None":
        """The attachment that has claimed `target`, if any."""
        holder: Attachment | None = holder_of(target)
        return holder

    def set(self, target: Any, name: str, value: Any) -> None:
        """Sets an attribute until `detach`. Raises RuntimeError if `target` has no such one."""
        require(target, name)
        self.on_detach(functools.partial(setattr, target, name, getattr(target, name)))
        setattr(target, name, value)

    def add(self, target: Any, name: str, value: Any) -> None:
        """Gives `target` an attribute, which it need not have yet, until `detach`."""
        self._patches.add(target, name, value)

    def wrap(self, target: Any, name: str, hook: Callable[..., Any]) -> None:
        """Makes ``target.name(...)`` call ``hook(original, ...)``, until `detach`.

        Raises RuntimeError if `target` has no such method.
        """
        self._patches.wrap(target, name, hook)

    def mute(self, target: Any, name: str, result: Any = None) -> None:
        """Makes ``target.name(...)`` do nothing and return `result`, until `detach`."""
        self.wrap(target, name, lambda *args, **kwargs: result)

    def on_copy(
        self, target: Any, finish: Callable[..., Any], arguments: Callable[[], Any]
    ) -> None:
        """Lets a wrapped `target` be deep-copied and pickled.

        The copy is ``finish(unattached_copy, *arguments())``; `finish` is a module's function.
        Without this, copying an optimizer or the attached object itself raises TypeError, and
        any other wrapped object is copied as the framework made it.
        """
        self._patches.on_copy(target, finish, arguments)

    def on_detach(self, undo: Callable[[], object]) -> None:
        """Has `detach` call ``undo()``. The latest is called first."""
        self._patches.undo.append(undo)

    def undo_point(self) -> Callable[[], None]:
        """Returns a function that undoes the changes made from now on."""
        return functools.partial(self._patches.undo_to, len(self._patches.undo))

    def detach(self) -> None:
        """Gives the framework its own clipping back, and completes the log."""
        try:
            self._clippers.flush()
        finally:
            self._clippers.stop_tracing()
            self._patches.undo_to(0)

    # The state.

    def state_dict(self) -> dict[str, Any]:
        """All Clippers' states, as plain values. Never communicates."""
        return self._clippers.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restores `state_dict`. A Clipper that does not exist yet gets its state when it is made.

        Raises ValueError, and changes nothing, if the state is damaged or, unless `attach` was
        given ``strict=False``, if another rule learned it.
        """
        if was_absent(state):  # From a checkpoint made without gradclip.
            self.resume(None)
        else:
            self._clippers.load_state_dict(state)
            self._has_loaded = True

    def resume(self, state: Mapping[str, Any] | None) -> None:
        """As `load_state_dict`. None, for a checkpoint that has none, warns and starts afresh."""
        if state is None:
            warn_afresh()
            self.reset()
            self._has_loaded = True
        else:
            self.load_state_dict(state)

    def expect_state(self) -> None:
        """Says that the framework has resumed without the rule's state. The next step warns if
        the rule learns, unless a state has been loaded since the last."""
        self._expects_state = True

    def reset(self, keep_state: bool = False) -> None:
        """Lets go of all Clippers and their models; and of their state, unless it is to be kept."""
        self._clippers.reset(keep_state)

    def save_in(self, folder: str | os.PathLike[str]) -> None:
        """Writes the state to ``gradclip.json`` in `folder`, whole or not at all."""
        text = json.dumps(self.state_dict())
        draft = Path(folder, f"{_FILE}.{os.getpid()}")
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(text, encoding="utf-8")
        draft.replace(draft.with_name(_FILE))

    def resume_from(self, folder: str | os.PathLike[str]) -> None:
        """As `resume`, with what `save_in` wrote in `folder`, if anything."""
        path = Path(folder, _FILE)
        try:
            state = json.loads(path.read_bytes()) if path.exists() else None
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is damaged: {error}") from None
        self.resume(state)

    def travel_with(self, optimizer: Any) -> None:
        """Puts the state into the optimizer's own `state_dict`, under `STATE_KEY`."""
        key = self.STATE_KEY

        def state_dict(original: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
            return {**original(*args, **kwargs), key: self.state_dict()}

        def load_state_dict(original: Any, state_dict: Mapping[str, Any]) -> Any:
            rest = {name: value for name, value in state_dict.items() if name != key}
            if key not in state_dict and self._has_loaded:  # The user has loaded the handle.
                return original(rest)
            before = self.state_dict()
            self.resume(state_dict.get(key))
            try:
                return original(rest)
            except Exception:
                self.load_state_dict(before)
                raise
            finally:
                self._has_loaded = self._expects_state = False

        self.wrap(optimizer, "state_dict", state_dict)
        self.wrap(optimizer, "load_state_dict", load_state_dict)


def _with_cap(rule: Any, wants_limit: bool, cap: float) -> Any:
    return Rule.parse(rule, cap) if wants_limit else rule


def _listed(group: Any) -> Any:
    """Several Clippers read a group, so its params may not be a generator."""
    if isinstance(group, Mapping) and isinstance(group.get("params"), Iterator):
        return {**group, "params": materialize_iterator(group["params"], "a group's params")}
    return group
