"""Reads the Clippers and reports that releases up to 0.2 pickled.

Those pickles name private classes. `gradclip._pickles` maps each name to a class here, which only
holds the stored values until `upgrade_clipper` turns them into today's form.
"""

from typing import Any, NamedTuple

from torch import Tensor

from gradclip._clip.report import Report


class Group(NamedTuple):
    name: str
    members: list[object]
    rule: object
    exempt: bool = False


class ShardingOptions:
    def __setstate__(self, state: tuple[None, dict[str, object]]) -> None:
        self.keywords = state[1]


class Settings(NamedTuple):
    groups: list[Group]  # The first is the main group.
    sharding: ShardingOptions
    grad_attr: str
    error_if_nonfinite: bool
    max_skips: int | None
    per_parameter: bool
    layers: object
    check_replicas: int | None
    log: str | None
    name: str | None
    trace: None = None


class Run:
    def __setstate__(self, state: tuple[Any, Settings, Any, Any]) -> None:
        self.model, self.settings, self.only, self.saved = state


def upgrade_clipper(attributes: dict[str, Any]) -> dict[str, Any]:
    """Returns what `Clipper.__getstate__` gives today, from an old Clipper's attributes."""
    run: Run = attributes["_run"]
    settings = run.settings._asdict()
    del settings["sharding"], settings["trace"]
    main, *others = run.settings.groups
    settings.update(run.settings.sharding.keywords, rule=main.rule, strict=attributes["_strict"])
    settings["groups"] = []
    for group in others:
        treatment = {"exempt": True} if group.exempt else {"rule": group.rule}
        settings["groups"].append({"name": group.name, "params": group.members, **treatment})
    items, names = run.model
    return {
        "version": 1,
        "model": items,
        "names": names,
        "settings": settings,
        "parameters": run.only[0] if run.only else None,
        "state": run.saved,
    }


def report(text: str, norm: Tensor, loss: object) -> Report:
    """Returns the report that was pickled as these three values."""
    restored = Report.__new__(Report)
    restored.__setstate__({"version": 1, "json": text, "norm": norm, "loss": loss})
    return restored
