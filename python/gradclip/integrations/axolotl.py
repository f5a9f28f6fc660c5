"""A plugin for axolotl. docs/frameworks/transformers.md shows its lines in a config file."""

from typing import Any, Protocol

from axolotl.integrations.base import BasePlugin
from pydantic import BaseModel, field_validator

from gradclip import Attachment, Handle, attach

__all__ = ["GradClipArgs", "GradClipPlugin"]


class _Config(Protocol):
    """axolotl's `DictDefault`, which holds the whole config file."""

    def to_dict(self) -> dict[str, Any]: ...


class GradClipArgs(BaseModel):  # type: ignore[misc]
    """Adds the key ``gradclip`` to axolotl's config.

    Args:
        gradclip: Keywords of `gradclip.attach`. With None, axolotl's own limit applies.

    Raises:
        ValueError: A keyword or its value is wrong.

    Example:
        >>> GradClipArgs(gradclip={"rule": "zclip"}).gradclip
        {'rule': 'zclip'}
    """

    gradclip: dict[str, Any] | None = None

    @field_validator("gradclip")  # type: ignore[untyped-decorator]
    @classmethod
    def check_gradclip(cls, keywords: dict[str, Any] | None) -> dict[str, Any] | None:
        """Checks the keywords while axolotl reads its config, before it loads a model or data.

        Args:
            keywords: The value of the key ``gradclip``.

        Returns:
            The same keywords.

        Raises:
            ValueError: A keyword or its value is wrong.
        """
        try:
            Attachment(**(keywords or {}))
        except TypeError as error:  # pydantic reports only a ValueError as a mistake in the config.
            raise ValueError(str(error)) from None
        return keywords


class GradClipPlugin(BasePlugin):  # type: ignore[misc]
    """Attaches gradclip to axolotl's trainer. List this class under ``plugins`` in the config.

    Attributes:
        handle: What `gradclip.attach` returned, or None until axolotl has built its trainer.

    Example:
        >>> GradClipPlugin().get_input_args()
        'gradclip.integrations.axolotl.GradClipArgs'
    """

    handle: Handle | None = None

    def get_input_args(self) -> str:
        """Returns the import path of the class that describes this plugin's key in the config."""
        return f"{__name__}.GradClipArgs"

    def post_trainer_create(self, cfg: _Config, trainer: object) -> None:
        """Attaches gradclip. axolotl calls this method once it has built the trainer.

        Args:
            cfg: axolotl's config.
            trainer: axolotl's subclass of the Transformers Trainer.

        Raises:
            ValueError: A setting is wrong for this trainer.
            RuntimeError: gradclip cannot serve this trainer. See `gradclip.attach`.
        """
        keywords = cfg.to_dict().get("gradclip") or {}
        self.handle = attach(trainer, **keywords)
