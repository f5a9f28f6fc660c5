"""The gradient clipper that a torchtitan recipe, or its command line, can choose."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torchtitan.components.optim.optim import GradientClipper
from torchtitan.config import override

import gradclip
from gradclip._torch import frames

__all__ = ["GradClip", "use_gradclip"]


class GradClip(GradientClipper):  # type: ignore[misc]
    """Makes the Trainer that builds this clipper clip through gradclip, as `gradclip.attach` does.

    Set a recipe's ``optim.gradient_clipper`` to a `GradClip.Config`, and torchtitan builds the
    clipper. Building the Trainer then raises whatever `gradclip.attach` would raise.

    Args:
        config: The rule, and the other keywords of `gradclip.attach`.

    Attributes:
        handle: What `gradclip.attach` returned. It is set once the Trainer has been built.

    Raises:
        RuntimeError: The clipper is not being built by torchtitan's Trainer or TrainingEngine.

    Example:
        >>> from torchtitan.components.optim import Optim
        >>> from gradclip.integrations.torchtitan import GradClip
        >>> optim = Optim.Config(gradient_clipper=GradClip.Config(rule="zclip(max_norm=auto)"))
        >>> optim.gradient_clipper.rule
        'zclip(max_norm=auto)'
    """

    @dataclass(kw_only=True, slots=True)
    class Config(GradientClipper.Config):  # type: ignore[misc]
        """The settings of a `GradClip`.

        Args:
            rule: The rule, usually as text, in which ``auto`` stands for ``optim.max_norm``. With
                None, the gradients are clipped to that norm.
            options: The other keywords of `gradclip.attach`.

        Example:
            >>> GradClip.Config(rule="norm(auto)", options={"layers": 2}).options
            {'layers': 2}
        """

        rule: Any = None
        options: dict[str, Any] = field(default_factory=dict)

    handle: gradclip.Handle

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        # torchtitan gives a clipper only bare parameters. Names, skips, checkpoints and metrics
        # need the engine and the Trainer, which are complete once the checkpointer has been built.
        engine, trainer = frames.torchtitan_builders()
        temporary = gradclip.Attachment()

        def attach_afterwards(
            original: Callable[..., None], *args: object, **kwargs: object
        ) -> None:
            temporary.detach()
            original(*args, **kwargs)
            self.handle = gradclip.attach(trainer, rule=config.rule, **config.options)

        temporary.wrap(engine, "_initialize_checkpointer", attach_afterwards)


@override(target=GradientClipper.Config, description="Clip through gradclip")  # type: ignore[untyped-decorator]
def use_gradclip(
    replaced: GradientClipper.Config, rule: object = None, **options: object
) -> GradClip.Config:
    """Replaces a recipe's gradient clipper by `GradClip`. Name it in torchtitan's ``--override``.

    Args:
        replaced: The recipe's own clipper config, which torchtitan passes. It is not used.
        rule: The rule, as in `GradClip.Config`.
        **options: The other keywords of `gradclip.attach`.

    Returns:
        The config that takes the place of `replaced`.

    Example:
        >>> from torchtitan.components.optim.optim import GradientClipper
        >>> from gradclip.integrations.torchtitan import use_gradclip
        >>> use_gradclip(GradientClipper.Config(), rule="zclip", layers=2).options
        {'layers': 2}
    """
    return GradClip.Config(rule=rule, options=options)
