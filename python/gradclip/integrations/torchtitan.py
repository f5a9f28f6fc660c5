"""The gradient clipper that a torchtitan recipe, or its command line, can choose."""

from dataclasses import dataclass, field
from typing import Any

from torchtitan.components.optim.optim import GradientClipper
from torchtitan.config import override

import gradclip
from gradclip._torch import frames

__all__ = ["GradClip", "use_gradclip"]


class GradClip(GradientClipper):  # type: ignore[misc]
    """Makes the Trainer that builds it clip through gradclip, as `gradclip.attach` does.

    Choose it with ``config.optim.gradient_clipper = GradClip.Config(rule="zclip")``. Building the
    Trainer then raises whatever `attach` would.

    Attributes:
        handle: What `attach` returned, once the Trainer is built.
    """

    @dataclass(kw_only=True, slots=True)
    class Config(GradientClipper.Config):  # type: ignore[misc]
        """`rule` is a rule as text, or None for ``optim.max_norm``; `options` are the other
        keywords of `attach`."""

        rule: Any = None
        options: dict[str, Any] = field(default_factory=dict)

    handle: gradclip.Handle

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        # Names, skips, checkpoints and metrics need its builders. The checkpointer is built last.
        engine, trainer = frames.torchtitan_builders()
        waiting = gradclip.Attachment()

        def attach_afterwards(original: Any, *args: Any, **kwargs: Any) -> None:
            waiting.detach()
            original(*args, **kwargs)
            self.handle = gradclip.attach(trainer, rule=config.rule, **config.options)

        waiting.wrap(engine, "_initialize_checkpointer", attach_afterwards)


@override(target=GradientClipper.Config, description="Clip through gradclip")  # type: ignore[untyped-decorator]
def use_gradclip(replaced: Any, rule: Any = None, **options: Any) -> GradClip.Config:
    """For torchtitan's ``--override``: chooses `GradClip`, with the keywords of `attach`."""
    return GradClip.Config(rule=rule, options=options)
