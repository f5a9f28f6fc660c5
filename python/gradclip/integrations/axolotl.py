"""A plugin for axolotl. docs/frameworks/transformers.md shows its lines in a config file."""

from typing import Any

from axolotl.integrations.base import BasePlugin
from pydantic import BaseModel, field_validator

from gradclip import Attachment, Handle, attach

__all__ = ["GradClipArgs", "GradClipPlugin"]


class GradClipArgs(BaseModel):  # type: ignore[misc]
    """Adds the key `gradclip` to the config: a mapping of `gradclip.attach`'s keywords."""

    gradclip: dict[str, Any] | None = None

    @field_validator("gradclip")  # type: ignore[untyped-decorator]
    @classmethod
    def check_gradclip(cls, keywords: dict[str, Any] | None) -> dict[str, Any] | None:
        """Raises ValueError for a wrong setting, before any model or data set is loaded."""
        try:
            Attachment(**keywords or {})
        except TypeError as error:
            raise ValueError(str(error)) from None
        return keywords


class GradClipPlugin(BasePlugin):  # type: ignore[misc]
    """Attaches gradclip to axolotl's trainer.

    Attributes:
        handle: What `gradclip.attach` returned, once there is a trainer.
    """

    handle: Handle | None = None

    def get_input_args(self) -> str:
        """Names the class that holds this plugin's part of the config."""
        return f"{__name__}.GradClipArgs"

    def post_trainer_create(self, cfg: Any, trainer: Any) -> None:
        """Raises as `gradclip.attach` does."""
        self.handle = attach(trainer, **cfg.to_dict().get("gradclip") or {})
