"""What a column holds, going by the names that trainers and loggers give theirs."""

import re

_GRAD_NORM = re.compile(
    r"(train)?(total|global)?(l2)?(grad(ient)?s?|g)(l?2|20)?norm(l2)?(total|global|step)?"
    r"|totalnorm|l2normgradglobal"
)
# W&B's envelope of a curve, Megatron's second axis, and the setting max_grad_norm.
_NEVER_THE_NORM = re.compile(r"__(min|max)$| vs (samples|tokens)$|(max|\bclip).?grad", re.I)
_LAYER = re.compile(r"(?:grad(?:_[\d.]+)?|layer)_norms?/(.+)|^layers/(.+)", re.I)
_HELD_OUT = re.compile(r"(?<![a-z])(eval|val|valid|validation|test)(?![a-z])", re.I)

STEP = ("globalstep", "step", "trainstep", "iteration", "iter", "steps", "numupdates")
LOSS = ("loss", "trainloss", "trainingloss", "lossstep", "trainlossstep", "lmloss", "globalavgloss")
FIELDS = ("lr", "learningrate", "epoch", "batch", "batchid", "batchidx", "consumedsamples")
FLAGS = ("clipped", "skipped")
_OTHERS = ("limit", "skippedsteps", "largestnorm")


def _plain(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())


def run_of(name: str) -> str:
    """W&B exports a chart's columns as "run - metric"."""
    return name.rpartition(" - ")[0]


def metric_of(name: str) -> str:
    return name.rpartition(" - ")[2]


def last_word(name: str) -> str:
    """ "run - train/Grad_Norm" gives "gradnorm"."""
    return _plain(metric_of(name).rpartition("/")[2])


def layer_of(name: str) -> str | None:
    """The layer, in a name such as Lightning's "grad_2.0_norm/head.weight"."""
    match = _LAYER.search(metric_of(name))
    return None if not match or _NEVER_THE_NORM.search(name) else match[1] or match[2]


def is_held_out(name: str) -> bool:
    return bool(_HELD_OUT.search(metric_of(name)))


def norm_fit(name: str) -> int:
    """How surely this is the global gradient norm, from 0 (it is not) to 4."""
    whole, word = _plain(metric_of(name)), last_word(name)
    if _NEVER_THE_NORM.search(metric_of(name)):
        return 0
    if whole == "gradclipgradnorm":  # The one that is surely from before clipping.
        return 4
    if _GRAD_NORM.fullmatch(word) or _GRAD_NORM.fullmatch(whole):
        return 3
    if "grad" in whole and "norm" in whole:
        return 2
    return int(word == "norm")


def matters(name: str) -> bool:
    """Whether the report may have a use for the column."""
    known = last_word(name) in (*STEP, *LOSS, *FIELDS, *FLAGS, *_OTHERS)
    return known or norm_fit(name) > 0 or layer_of(name) is not None
