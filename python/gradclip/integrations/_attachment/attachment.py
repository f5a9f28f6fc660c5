"""What an adapter clips through. docs/frameworks/adapters.md shows its public members."""

import dataclasses
import functools
import inspect
import json
import math
import os
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from torch import nn

from gradclip._clip.clipper import Clipper
from gradclip._clip.report import Report
from gradclip._clip.step import PendingClip
from gradclip._pickles import public
from gradclip._rules import Rule, Rules
from gradclip._torch.checkpoints import was_absent
from gradclip._torch.parameters import have_same_objects, materialize_iterator
from gradclip.integrations._attachment import old_pickles
from gradclip.integrations._attachment.clippers import Clippers, warn_afresh
from gradclip.integrations._attachment.patches import (
    LatePatches,
    Patches,
    StockClip,
    holder_of,
    require,
)
from gradclip.integrations._attachment.versions import require_version

_Target = TypeVar("_Target")

_FILE = "gradclip.json"
_PICKLE_VERSION = 1

# The same settings give the same object, which a Clipper then need not examine again.
_rule_from_settings = functools.lru_cache(maxsize=16)(Rule.from_settings)


@public
class Attachment:
    """An adapter's tools, with which it changes a framework's objects, clips, and saves the state.

    `attach` makes one and gives it to the adapter. It keeps a Clipper for each set of parameters
    that the framework clips, under a key that the adapter chooses and that checkpoints store.

    Args:
        rule: As for `attach`. So are all the other arguments.

    Attributes:
        target: The object that was given to `attach`.
        report: The latest step's report, or None.
        rule: The user's rule, or None.
        wants_limit: Whether that rule is text in which ``auto`` stands for the framework's limit.
        keeps_limit: Whether the framework's limit can apply. It can if there is no rule, or if
            the rule is not known to clip.
        rule_may_clip: Whether the user has given a rule that may clip by itself.
        norm_type: The user's order for the framework's limit, or None.
        eps: The user's `eps` for the framework's limit, or None.
        model: The user's model, or None.
        options: The user's keywords for each Clipper.
        fields: What the adapter wants in the coming log lines, such as ``trainer_step``.
        traces: Whether the user has asked for ``trace=``. An adapter then calls `clipper` before
            the first forward pass, and `note` before each micro-batch.

    Raises:
        TypeError: A keyword is unknown, or a setting has the wrong type.
        ValueError: A setting is wrong.

    Example:
        >>> model = torch.nn.Linear(3, 1)
        >>> optimizer = torch.optim.SGD(model.parameters())
        >>> attachment = gradclip.Attachment("zclip(max_norm=auto)")
        >>> model(torch.ones(3)).backward()
        >>> attachment.step("main", model, optimizer, limit=0.5).limit
        0.5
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
        self._set_up(
            rule,
            norm_type,
            eps,
            model,
            check_version=check_version,
            replace_clip=replace_clip,
            **options,
        )
        if self.model is not None:
            Clipper(self.model)  # This raises for anything that is not a model.

    def _set_up(
        self,
        rule: Any,
        norm_type: float | str | None,
        eps: float | None,
        model: Any,
        *,
        check_version: bool,
        replace_clip: bool,
        **options: Any,
    ) -> None:
        """Checks and stores the settings. It does not walk the model, which may be half built."""
        if not (isinstance(check_version, bool) and isinstance(replace_clip, bool)):
            raise TypeError("check_version and replace_clip must be True or False, without quotes.")
        if unknown := options.keys() - inspect.signature(Clipper).parameters.keys():
            raise TypeError(
                f"gradclip has no setting named {min(unknown)!r}. The settings are those of "
                "gradclip.Clipper, and a limit goes in the rule, as in rule='norm(1.0)'."
            )
        self.target: Any = None
        self.report: Report | None = None
        self.rule = rule
        self.norm_type = norm_type
        self.eps = eps
        self.model = materialize_iterator(model, "model=")
        groups = [_with_listed_params(group) for group in options.get("groups", ())]
        self.options: dict[str, Any] = {**options, "groups": groups}
        self.fields: dict[str, Any] = {}
        self.traces = bool(options.get("trace"))
        self.wants_limit = _wants_limit(rule)
        self._check_version = check_version
        self._replace_clip = replace_clip
        self._patches = Patches(owner=self)
        self._warned: set[str] = set()
        self._has_replaced_limit = False
        # These two say what has happened since the last step.
        self._has_loaded = False
        self._expects_state = False

        measuring_rule = self.framework_rule(None, "norm", 2.0)  # This checks norm_type and eps.
        if rule is None:
            rule = measuring_rule
        rule_for = functools.partial(_with_cap, rule, wants_limit=self.wants_limit)
        self._clippers = Clippers(rule_for)
        trial_options: dict[str, Any] = dict(self.options)
        if trial_options.get("log") is not None:
            trial_options["log"] = os.devnull  # The log's file is made only when training starts.
        trial = Clipper([], rule_for(math.inf), **trial_options)  # This checks all other settings.
        only_skips = trial._engine.only_skips() and not self.wants_limit
        self.keeps_limit = self.rule is None or only_skips
        self.rule_may_clip = self.rule is not None and trial._engine.may_clip()
        if not self.keeps_limit and (norm_type is not None or eps is not None):
            raise ValueError(
                "norm_type= and eps= go with the framework's limit, which this rule replaces, so "
                "set them on the rule."
            )

    # Clipping.

    def clipper(self, key: str, default_model: Any, **layout_keywords: Any) -> Clipper:
        """Returns the Clipper for `key`. The first call makes it, and restores its saved state.

        Args:
            key: The name of one set of parameters. Checkpoints store it.
            default_model: The framework's model or parameters. The user's `model` replaces it.
            **layout_keywords: Keywords of `Clipper`, such as `layout` and `name`. Only the first
                call reads them, and the user's keywords take precedence.

        Raises:
            ValueError: A keyword does not fit the model, or the saved state does not fit.

        Example:
            >>> attachment, model = gradclip.Attachment(), torch.nn.Linear(3, 1)
            >>> attachment.clipper("main", model) is attachment.clipper("main", model)
            True
        """
        clippers = self._clippers
        model = default_model if self.model is None else self.model
        clipper = clippers.live.get(key)
        if clipper is None:
            clipper = clippers.make(key, model, {**layout_keywords, **self.options})
        elif _is_same_model(model, clippers.models[key]):
            return clipper
        else:
            clipper.model = model
        clippers.models[key] = list(model) if type(model) is list else model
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
    ) -> PendingClip:
        """Calls `Clipper.prepare`, with the user's rule or the framework's limit. Sets `report`.

        Args:
            key: As for `clipper`.
            default_model: As for `clipper`.
            optimizer: As for `Clipper.prepare`.
            limit: The framework's limit. A limit of 0 or less is off. With None, the limit of an
                earlier call in this step still holds.
            algorithm: The framework's algorithm, "norm" or "value", as text or an enum's member.
            norm_type: The framework's order of the norm. The user's `norm_type` replaces it.
            layout_keywords: As for `clipper`.
            **keywords: Further keywords of `Clipper.prepare`.

        Returns:
            The decided step, whose gradients have not been written yet.

        Raises:
            RuntimeError: Somebody has replaced the framework's clip, or `Clipper.prepare` raises.

        Example:
            >>> model = torch.nn.Linear(3, 1)
            >>> model(torch.ones(3)).backward()
            >>> round(gradclip.Attachment().prepare("main", model, limit=1.0).hand_off(), 3)
            0.5
        """
        self._complete_keywords(keywords, key, limit, algorithm, norm_type)
        clipper = self._clipper_for_step(key, default_model, layout_keywords)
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
        """Calls `Clipper.step`, with the user's rule or the framework's limit. Sets `report`.

        Args:
            key: As for `prepare`. So are the other named arguments.
            **keywords: Further keywords of `Clipper.step`.

        Returns:
            The step's report.

        Raises:
            RuntimeError: Somebody has replaced the framework's clip, or `Clipper.step` raises.

        Example:
            >>> model = torch.nn.Linear(3, 1)
            >>> optimizer = torch.optim.SGD(model.parameters())
            >>> model(torch.ones(3)).backward()
            >>> gradclip.Attachment().step("main", model, optimizer, limit=1.0).clipped
            True
        """
        self._complete_keywords(keywords, key, limit, algorithm, norm_type)
        clipper = self._clipper_for_step(key, default_model, layout_keywords)
        self.report = clipper.step(optimizer, **keywords)
        return self.report

    def _complete_keywords(
        self,
        keywords: dict[str, Any],
        key: str,
        limit: float | None,
        algorithm: object,
        norm_type: float | str,
    ) -> None:
        """Adds the fields to a call's keywords, and applies the framework's limit."""
        # The fields are not copied, because a closure may still add its loss.
        given = keywords.get("fields")
        keywords["fields"] = self.fields if given is None else ChainMap(given, self.fields)
        if self.keeps_limit:
            if limit is not None or norm_type != 2:
                keywords.setdefault("rule", self.framework_rule(limit, algorithm, norm_type))
            return
        if limit is None or limit == math.inf:  # An infinite limit only asks for the norm.
            return
        if self.wants_limit:
            cap = float(limit) if limit > 0 else math.inf
            if cap != self._clippers.caps.get(key, math.inf):
                self._clippers.set_cap(key, cap)
        elif limit > 0 and not self._has_replaced_limit:
            self._has_replaced_limit = True
            self.warn_once(f"{self.rule!r} replaces the limit of {limit}")

    def framework_rule(
        self, limit: float | None, algorithm: object, norm_type: float | str
    ) -> Rule:
        """Returns the rule that clips as a framework's own settings would.

        Args:
            limit: The framework's limit. With None, 0 or less, the rule only measures.
            algorithm: "norm" or "value", as text or as an enum's member.
            norm_type: The framework's order. The user's `norm_type` replaces it.

        Example:
            >>> gradclip.Attachment().framework_rule(0.5, "norm", 2.0).max_norm
            0.5
        """
        if self.norm_type is not None:
            norm_type = self.norm_type
        eps = 1e-6 if self.eps is None else self.eps
        if limit is None or float(limit) < 0:
            limit = 0.0
        return _rule_from_settings(float(limit), algorithm, norm_type, eps)

    def _clipper_for_step(
        self, key: str, default_model: object, layout_keywords: Mapping[str, Any] | None
    ) -> Clipper:
        for clip in self._patches.stock_clips:
            clip.check()
        clipper = self.clipper(key, default_model, **layout_keywords or {})
        if self._expects_state and not self._has_loaded and clipper.state_dict()["learned"]:
            self.warn_once(
                "The optimizer has been resumed, but not the rule, which starts afresh. Attach "
                "before loading. If the checkpoint has no place for the rule's state, save and "
                "load the handle beside it."
            )
        self._has_loaded = self._expects_state = False
        return clipper

    def note(self, inputs: Any = None, /, **fields: Any) -> None:
        """Calls `Clipper.note` on each Clipper that has been made. `Handle.note` describes it."""
        if not self.traces:
            return
        if inputs is not None and not self._clippers.facts.notes_batches:
            self._clippers.set_facts(dataclasses.replace(self._clippers.facts, notes_batches=True))
        for clipper in self._clippers.live.values():
            clipper.note(inputs, **fields)

    def declare_shared_micro_batches(self, reason: str | None = None) -> None:
        """Tells tracing that several ranks work on one micro-batch. This holds until `detach`.

        Call it under context, sequence or expert parallelism, and under tensor parallelism without
        DTensor. One rank's gradient then says nothing about one micro-batch. So reports name no
        culprits, and say why in ``culprits_unknown``. They still have an origin.

        Args:
            reason: The text for ``culprits_unknown``. Give it if something else mixes the gradients
                of micro-batches.

        Example:
            >>> attachment, model = gradclip.Attachment(trace=True), torch.nn.Linear(3, 1)
            >>> attachment.declare_shared_micro_batches()
            >>> attachment.prepare("main", model).report.as_dict()["culprits_unknown"]
            'ranks share micro-batches in a way that gradclip cannot follow'
        """
        self._tell_tracing(shares_micro_batches=True, reason=reason)

    def trace_modules(
        self, models: Iterable[nn.Module], names: Mapping[nn.Module, str] | None = None
    ) -> None:
        """Gives tracing the models to probe, for Clippers that get only named parameters.

        Without this, such a Clipper cannot say in which module a NaN began. It holds until
        `detach`.

        Args:
            models: The modules that the framework calls, such as a pipeline stage's chunks.
            names: The names of their modules, where those differ from torch's. A parameter's name
                must begin with its module's name.

        Example:
            >>> attachment, model = gradclip.Attachment(trace=True), torch.nn.Linear(3, 1)
            >>> attachment.trace_modules([model])
            >>> clipper = attachment.clipper("main", dict(model.named_parameters()))
        """
        self._tell_tracing(models=list(models), module_names=names or {})

    def _tell_tracing(self, **facts: Any) -> None:
        if self.traces:
            before = self._clippers.facts
            self.on_detach(functools.partial(self._clippers.set_facts, before))
            self._clippers.set_facts(dataclasses.replace(before, **facts))

    def recent(self) -> dict[str, Any]:
        """Returns what all Clippers have done since the last call, for a logger that samples steps.

        Returns:
            The counts ``steps``, ``skipped`` and ``clipped``, as in `Clipper.totals`, and
            ``largest_norm``, which is None if no norm was finite.

        Example:
            >>> gradclip.Attachment().recent()
            {'steps': 0, 'skipped': 0, 'clipped': 0, 'largest_norm': None}
        """
        return self._clippers.take_recent()

    def warn_once(self, message: str) -> None:
        """Gives a UserWarning, unless this attachment has already given the same message."""
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(f"gradclip: {message}", stacklevel=2)

    # Refusing a framework. Call these before changing anything.

    def require(self, target: object, *names: str) -> None:
        """Checks that the framework's object has all these attributes.

        Raises:
            RuntimeError: An attribute is missing. The message names it.
        """
        require(target, *names)

    def require_version(self, distribution: str, oldest: str, newest: str) -> None:
        """Checks the imported framework's version, unless the user passed ``check_version=False``.

        Args:
            distribution: The name under which the framework is installed.
            oldest: The oldest major and minor version that is served, such as ``"0.16"``.
            newest: The newest such version. ``"0.21"`` includes 0.21.3.

        Raises:
            RuntimeError: The version is outside this range.
        """
        if self._check_version:
            require_version(distribution, oldest, newest)

    def require_stock_clip(
        self, package: str | tuple[str, ...], target: object, *names: str, final: bool = False
    ) -> None:
        """Checks that methods which will no longer run are the framework's own.

        Some trainers patch a class only while they train, so each step checks the class again.
        These checks are left out if the user has passed ``replace_clip=True``. In either case, a
        step raises if a method that `wrap` has hooked is bypassed by a later patch on `target`.

        Args:
            package: The top-level package, or packages, in which the framework defines them.
            target: The framework's object.
            *names: The methods' names. A method that this version lacks is passed over.
            final: Each step checks `target` itself too. Use it for methods without which the clip
                would be lost.

        Raises:
            RuntimeError: A subclass or a patch has replaced one of the methods.
        """
        packages = (package,) if isinstance(package, str) else package
        self._patches.watch(LatePatches(self._patches, target, names, packages))
        if self._replace_clip:
            return
        for name in names:
            on_object = StockClip(target, name, packages)
            on_object.check()
            self._patches.watch(StockClip(type(target), name, packages))
            if final:
                self._patches.watch(on_object)

    # Changing a framework's objects. No class is ever changed.

    def claim(self, target: object) -> None:
        """Detaches any other attachment that holds `target`, so that nothing is clipped twice.

        `add`, `wrap` and `mute` claim their target too.
        """
        self._patches.claim(target)

    def holder(self, target: object) -> "Attachment | None":
        """Returns the attachment that has claimed `target`, or None."""
        holder: Attachment | None = holder_of(target)
        return holder

    def set(self, target: object, name: str, value: object) -> None:
        """Sets an attribute that `target` already has, until `detach`.

        Raises:
            RuntimeError: `target` has no such attribute.
        """
        require(target, name)
        self.on_detach(functools.partial(setattr, target, name, getattr(target, name)))
        setattr(target, name, value)

    def add(self, target: object, name: str, value: object) -> None:
        """Gives `target` an attribute that it need not have yet, until `detach`."""
        self._patches.add(target, name, value)

    def wrap(self, target: object, name: str, hook: Callable[..., object]) -> None:
        """Makes ``target.name(...)`` call ``hook(original, ...)``, until `detach`.

        Args:
            target: The framework's object.
            name: The name of one of its methods.
            hook: A function that gets the original method, followed by the call's arguments.

        Raises:
            RuntimeError: `target` has no such method.

        Example:
            >>> attachment, model = gradclip.Attachment(), torch.nn.Identity()
            >>> attachment.wrap(model, "forward", lambda original, x: original(x) + 1)
            >>> model(1)
            2
            >>> attachment.detach()
            >>> model(1)
            1
        """
        self._patches.wrap(target, name, hook)

    def mute(self, target: object, name: str, result: object = None) -> None:
        """Makes ``target.name(...)`` do nothing and return `result`, until `detach`."""
        self.wrap(target, name, lambda *args, **kwargs: result)

    def on_copy(
        self, target: object, finish: Callable[..., object], arguments: Callable[[], Iterable[Any]]
    ) -> None:
        """Lets a wrapped object be deep-copied and pickled.

        Without this, copying an optimizer or the attached object itself raises TypeError. Any other
        wrapped object is copied as the framework made it.

        Args:
            target: An object that has been given to `wrap` or `add`.
            finish: A function that pickles can name. It is called with a copy that has no hooks,
                followed by the `arguments`, and returns the final copy.
            arguments: A function that returns those further arguments, when the copy is made.
        """
        self._patches.on_copy(target, finish, arguments)

    def on_detach(self, undo: Callable[[], object]) -> None:
        """Makes `detach` call ``undo()``. The function that was added last is called first."""
        self._patches.undo.append(undo)

    def undo_point(self) -> Callable[[], None]:
        """Returns a function that undoes the changes made from now on, for hooks of one run."""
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
        """Returns the states of all Clippers, as plain values. It never communicates."""
        return self._clippers.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resumes from a saved state. A Clipper that has not been made yet gets its state later.

        Args:
            state: What `state_dict` returned.

        Raises:
            ValueError: The state is damaged, or another rule has learned it and the user has not
                passed ``strict=False``. Nothing is changed then.
        """
        if was_absent(state):  # The checkpoint was made without gradclip.
            self.resume(None)
        else:
            self._clippers.load_state_dict(state)
            self._has_loaded = True

    def resume(self, state: Mapping[str, Any] | None) -> None:
        """Calls `load_state_dict`. For a checkpoint without a state, it warns and starts afresh."""
        if state is None:
            warn_afresh()
            self.reset()
            self._has_loaded = True
        else:
            self.load_state_dict(state)

    def expect_state(self) -> None:
        """Says that the framework has resumed without the rule's state.

        If the rule learns, the next step warns, unless a state has been loaded since the last step.
        """
        self._expects_state = True

    def reset(self, keep_state: bool = False) -> None:
        """Lets go of all Clippers and their models.

        Args:
            keep_state: The next Clipper under each key goes on from the present state.
        """
        self._clippers.reset(keep_state=keep_state)

    def release(self) -> None:
        """Lets go of all Clippers and their models, at the end of a run that another may follow.

        If the next run trains any layer that this run trained, its rules go on from their present
        state. A new model starts afresh, unless a state is loaded for it.

        Example:
            >>> attachment, model = gradclip.Attachment(), torch.nn.Linear(3, 1)
            >>> attachment.prepare("main", model).close()
            >>> attachment.release()
            >>> attachment.prepare("main", torch.nn.Linear(3, 1)).report.step
            1
        """
        self._clippers.release()

    def save_in(self, folder: str | os.PathLike[str]) -> None:
        """Writes the state to ``gradclip.json`` in `folder`, whole or not at all."""
        text = json.dumps(self.state_dict())
        draft = Path(folder, f"{_FILE}.{os.getpid()}")
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(text, encoding="utf-8")
        draft.replace(draft.with_name(_FILE))

    def resume_from(self, folder: str | os.PathLike[str]) -> None:
        """Calls `resume` with what `save_in` wrote in `folder`, or with None if there is no file.

        Raises:
            ValueError: The file is damaged, or its state does not fit.
        """
        path = Path(folder, _FILE)
        try:
            state = json.loads(path.read_bytes()) if path.exists() else None
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is damaged: {error}") from None
        self.resume(state)

    def travel_with(self, optimizer: object) -> None:
        """Puts the state into the optimizer's own `state_dict`, under `STATE_KEY`."""
        self.wrap(optimizer, "state_dict", self._optimizer_state_dict)
        self.wrap(optimizer, "load_state_dict", self._load_optimizer_state_dict)

    def _optimizer_state_dict(
        self, original: Callable[..., Mapping[str, Any]], *args: object, **kwargs: object
    ) -> dict[str, Any]:
        return {**original(*args, **kwargs), self.STATE_KEY: self.state_dict()}

    def _load_optimizer_state_dict(
        self, original: Callable[..., object], state_dict: Mapping[str, Any]
    ) -> object:
        key = self.STATE_KEY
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

    # Pickles. They hold the settings and the state, but neither the hooks nor the target.

    def __getstate__(self) -> dict[str, Any]:
        keywords = {
            "rule": self.rule,
            "norm_type": self.norm_type,
            "eps": self.eps,
            "model": self.model,
            "check_version": self._check_version,
            "replace_clip": self._replace_clip,
            **self.options,
        }
        return {
            "version": _PICKLE_VERSION,
            "keywords": keywords,
            "state": dict(self.state_dict()),
            "report": self.report,
        }

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        if "version" not in pickled:
            pickled = old_pickles.upgrade_attachment(pickled)
        _check_pickle_version(pickled)
        self._set_up(**pickled["keywords"])
        self._clippers.load_state_dict(pickled["state"])
        self.report = pickled["report"]

    @classmethod
    def attach_copy(cls, target: _Target, pickled: Mapping[str, Any]) -> _Target:
        """Attaches to a copy of an attached object. Give this method to `on_copy` as `finish`.

        The copy's steps are not the original's, so the copy has no log.

        Args:
            target: The copy, without hooks.
            pickled: What the original attachment's ``__getstate__`` returned.

        Returns:
            `target`, which now clips by the same rule and state.

        Raises:
            ValueError: A newer gradclip has made the pickle.
        """
        from gradclip import attach

        _check_pickle_version(pickled)
        keywords: dict[str, Any] = {**pickled["keywords"], "log": None}
        attach(target, **keywords).load_state_dict(pickled["state"])
        return target


def _check_pickle_version(pickled: Mapping[str, Any]) -> None:
    if pickled["version"] > _PICKLE_VERSION:
        raise ValueError("A newer gradclip pickled this attachment. Upgrade gradclip to load it.")


def _wants_limit(rule: object) -> bool:
    rules = rule if isinstance(rule, list | tuple) else [rule]
    return any(isinstance(each, str | Mapping) and Rule.wants_limit(each) for each in rules)


def _with_cap(rule: Any, cap: float, *, wants_limit: bool) -> Rules:
    """Returns the rule, with `cap` in the place of any ``auto``."""
    rules: Rules = Rule.parse(rule, cap) if wants_limit else rule
    return rules


def _with_listed_params(group: object) -> object:
    """Turns a group's generator of parameters into a list, because several Clippers read it."""
    if isinstance(group, Mapping) and isinstance(group.get("params"), Iterator):
        return {**group, "params": materialize_iterator(group["params"], "a group's params")}
    return group


def _is_same_model(model: object, known: object) -> bool:
    if type(model) is list and type(known) is list:
        return have_same_objects(model, known)
    return model is known
