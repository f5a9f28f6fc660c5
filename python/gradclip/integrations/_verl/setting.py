"""Turns the text of GRADCLIP_VERL into `attach`'s keywords for the actor and for the critic."""

from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from gradclip import Attachment

Keywords = dict[str, Any]

_ROLES = ("actor", "critic")


def keywords_by_role(setting: str) -> dict[str, Keywords]:
    """Returns each role's keywords.

    It raises for a wrong keyword, a wrong rule or an unsupported version of verl. So such a run
    fails before it has loaded a model.
    """
    shared = _parse(setting)
    overrides = {role: shared.pop(role, {}) for role in _ROLES}
    by_role = {}
    for role in _ROLES:
        if not isinstance(overrides[role], dict):
            raise ValueError(
                f"The key {role} takes a mapping of attach's keywords, such as {{rule: zclip}}."
            )
        keywords = _with_own_paths(shared, role) | overrides[role]
        Attachment(**keywords).require_version("verl", "0.9", "0.9")
        by_role[role] = keywords
    return by_role


def _parse(setting: str) -> Keywords:
    """Reads the setting as verl reads a value on its command line. Bare text is a rule."""
    parsed = OmegaConf.to_container(OmegaConf.from_dotlist([f"setting={setting}"]))["setting"]
    if isinstance(parsed, str):
        return {"rule": parsed}
    if not isinstance(parsed, dict):
        raise ValueError(
            "The setting must give a rule, such as norm(auto) for verl's own limit, or a mapping "
            "of attach's keywords, such as {rule: zclip, trace: true}. To turn gradclip off, leave "
            "the setting empty."
        )
    return parsed


def _with_own_paths(shared: Keywords, role: str) -> Keywords:
    """Returns the shared keywords, with a name, a log and a folder for inputs for this role."""
    keywords = {"name": role, **shared}
    if keywords.get("log") is not None:
        log = Path(keywords["log"])
        keywords["log"] = log.with_stem(f"{log.stem}.{role}")
    if keywords.get("save_inputs") is not None:
        keywords["save_inputs"] = Path(keywords["save_inputs"], role)
    return keywords
