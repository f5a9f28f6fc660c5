"""A Clipper's settings: its keywords, checked, and the engine that they describe."""

import math
from dataclasses import dataclass, field
from typing import Any

from gradclip import _native
from gradclip._clip.layers import Layers, patterns_of
from gradclip._layout.sharding import (
    AveragedOver,
    Layout,
    ReplicatedOver,
    Scope,
    ShardedOver,
    ShardingOptions,
)
from gradclip._rules import Rules

_LARGEST_DEPTH = 2**31 - 1
_MOST_SKIPS = 2**62


@dataclass(frozen=True)
class Settings:
    """The keywords of `Clipper`, whose docstring describes them.

    A pickled Clipper holds these as a dict, so the values are only plain or public objects. A new
    setting needs a default, which older pickles then get.
    """

    rule: Rules = None
    groups: list[dict[str, Any]] = field(default_factory=list)
    sharded_over: ShardedOver = None
    replicated_over: ReplicatedOver = None
    averaged_over: AveragedOver = None
    scope: Scope = "global"
    layout: Layout | None = None
    grad_attr: str = "grad"
    error_if_nonfinite: bool = False
    max_skips: int | None = 100
    per_parameter: bool = False
    layers: Layers = None
    check_replicas: int | None = None
    log: str | None = None
    name: str | None = None
    strict: bool = True
    sketch: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.sketch, bool) or not isinstance(self.sketch, int | None):
            raise TypeError(f"sketch= takes a number of steps, but got {self.sketch!r}.")
        counts = {
            "max_skips": self.max_skips,
            "check_replicas": self.check_replicas,
            "layers": self._layer_depth(),
            "sketch": self.sketch,
        }
        for keyword, count in counts.items():
            if count is not None and not count >= 1:
                raise ValueError(f"{keyword} must be 1 or more, or None.")
        if not all(isinstance(pattern, str) for pattern in patterns_of(self.layers)):
            raise TypeError("layers= takes 'auto', a depth, or patterns for parameters' names.")
        if not isinstance(self.name, str | None):
            raise TypeError(f"name= takes text, but got a {type(self.name).__name__}.")

    def _layer_depth(self) -> int | None:
        if isinstance(self.layers, int):
            return self.layers
        return None

    def sharding(self) -> ShardingOptions:
        """Returns the keywords that say how the gradients are spread over the ranks."""
        return ShardingOptions(
            sharded_over=self.sharded_over,
            replicated_over=self.replicated_over,
            scope=self.scope,
            layout=self.layout,
            averaged_over=self.averaged_over,
        )

    def new_engine(self, groups: list[_native.GroupSpec]) -> _native.Engine:
        """Returns an engine that has taken no step. It creates the log's file, if there is one."""
        return _native.Engine(
            groups,
            per_parameter=bool(self.per_parameter),
            layer_depth=min(self._layer_depth() or 0, _LARGEST_DEPTH),
            layer_patterns=list(dict.fromkeys(patterns_of(self.layers))),
            log=self.log or "",
            max_skips=math.ceil(min(self.max_skips or 0, _MOST_SKIPS)),
            finds_layers=self.layers == "auto",
        )
