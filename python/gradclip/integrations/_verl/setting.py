"""From the text of GRADCLIP_VERL to `attach`'s keywords for the actor and for the critic."""

from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from gradclip import Attachment

_ROLES = ("actor", "critic")


def keywords_by_role(setting: str) -> dict[str, dict[str, Any]]:
    """Raises now for a wrong keyword, rule or version of verl, before any model is loaded."""
    shared = OmegaConf.to_container(OmegaConf.from_dotlist([f"setting={setting}"]))["setting"]
    if isinstance(shared, str):
        shared = {"rule": shared}
    if not isinstance(shared, dict):
        raise ValueError(
            "give a rule, such as norm(auto) for verl's own limit, or a mapping of attach's "
            "keywords, such as {rule: zclip, trace: true}. To turn gradclip off, leave it empty"
        )
    own = {role: shared.pop(role, {}) for role in _ROLES}
    by_role = {}
    for role in _ROLES:
        if not isinstance(own[role], dict):
            raise ValueError(
                f"{role} takes a mapping of attach's keywords, such as {{rule: zclip}}"
            )
        keywords = {"name": role, **shared}
        if keywords.get("log") is not None:
            log = Path(keywords["log"])
            keywords["log"] = log.with_stem(f"{log.stem}.{role}")
        if keywords.get("save_inputs") is not None:
            keywords["save_inputs"] = Path(keywords["save_inputs"], role)
        by_role[role] = keywords | own[role]
        Attachment(**by_role[role]).require_version("verl", "0.9", "0.9")
    return by_role
