"""What a column holds, going by the names that trainers and loggers give theirs."""

import functools
import re


def _plain(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())


_GRAD_NORM = re.compile(
    r"(train)?(total|global)?(l2)?(grad(ient)?s?|g)(l?2|20)?norm(l2)?(total|global|step)?"
    r"|totalnorm|globalnorm|(train)?l2normgradglobal|gn|grdn"
)
# W&B's envelope of a curve, Megatron's second axis, and the setting max_grad_norm.
_NEVER_THE_NORM = re.compile(
    r"__(min|max)$| vs (samples|tokens)$|max.?grad|(^|/|use.)clip.?grad|grad.?clip.?norm", re.I
)
_BEFORE_CLIPPING = re.compile(
    r"raw|unclipped|orig(inal)?|noclip|(pre|before)(grad)?(clip(ping|ped)?)?"
)
_AFTER_CLIPPING = re.compile(r"(post|after)(grad)?(clip(ping|ped)?)?|clipped")
_USUAL_WORDS = re.compile(
    r"gradclip|train(ing|er)?|optim(izer)?|learning|total|global|grad(ient)?s?|g?norm|l2|step|raw"
    r"|(un|no)?clip(ping|ped)?|orig(inal)?|pre|before|post|after"
)
_LAYER = re.compile(r"(?:grad(?:_[\d.]+)?|layer)_norms?/(.+)|^layers/(.+)", re.I)
_HELD_OUT = re.compile(r"(?<![a-z])(eval|val|valid|validation|test)(?![a-z])", re.I)

# Columns that the reader of free text adds, for "12/40" without a name.
COUNTER, COUNTER_END = "(counter)", "(counter's end)"

_NAMED_STEP = (
    *("globalstep", "step", "trainstep", "trainingstep", "optimizerstep", "optstep", "curstep"),
    *("currentstep", "completedstep", "iteration", "trainingiteration", "iter", "niter", "itr"),
    *(
        "iterations",
        "steps",
        "globalsteps",
        "currentsteps",
        "numupdates",
        "update",
        "updates",
        "it",
    ),
)
STEP = (*_NAMED_STEP, _plain(COUNTER))
LOSS = (
    *("loss", "trainloss", "trainingloss", "lossstep", "trainlossstep", "lmloss", "celoss"),
    *("globalavgloss", "reducedtrainloss", "trl"),
)
FIELDS = ("lr", "learningrate", "epoch", "batch", "batchid", "batchidx", "consumedsamples")
FLAGS = ("clipped", "skipped")
_OTHERS = ("limit", "skippedsteps", "largestnorm", _plain(COUNTER_END))

# How surely a column is the gradient norm from before clipping.
UNFIT, SOME_NORM, AFTER_CLIPPING, LIKELY, PLAIN, BEFORE_CLIPPING, OURS = range(7)


def run_of(name: str) -> str:
    """W&B exports a chart's columns as "run - metric"."""
    return name.rpartition(" - ")[0]


def metric_of(name: str) -> str:
    return name.rpartition(" - ")[2]


@functools.lru_cache(maxsize=4096)
def last_word(name: str) -> str:
    """ "run - train/Grad_Norm" gives "gradnorm", and "step/max_steps" gives "step"."""
    return _plain(metric_of(name).lower().removesuffix("/max_steps").rpartition("/")[2])


def is_step(name: str) -> bool:
    return last_word(name) in _NAMED_STEP


def layer_of(name: str) -> str | None:
    """The layer, in a name such as Lightning's "grad_2.0_norm/head.weight"."""
    match = _LAYER.search(metric_of(name))
    if not match or _NEVER_THE_NORM.search(name) or norm_fit(name) > LIKELY:
        return None
    return None if norm_fit(name) == AFTER_CLIPPING else match[1] or match[2]


def is_held_out(name: str) -> bool:
    return bool(_HELD_OUT.search(metric_of(name)))


def norm_fit(name: str) -> int:
    metric = re.sub(r" \(\d+\)$", "", metric_of(name))
    whole, word = _plain(metric), last_word(metric)

    def is_plain_without(mark: re.Pattern[str]) -> bool:
        return any(_GRAD_NORM.fullmatch(mark.sub("", each)) for each in (word, whole))

    if _NEVER_THE_NORM.search(metric):
        return UNFIT
    if whole == "gradclipgradnorm":
        return OURS
    if _GRAD_NORM.fullmatch(word) or _GRAD_NORM.fullmatch(whole):
        return PLAIN
    if is_plain_without(_BEFORE_CLIPPING):
        return BEFORE_CLIPPING
    if is_plain_without(_AFTER_CLIPPING):
        return AFTER_CLIPPING
    if ("grad" in whole and "norm" in whole) or word.endswith(("gnorm", "totalnorm")):
        return LIKELY
    return SOME_NORM if word == "norm" else UNFIT


def owner_of(name: str) -> str:
    """What is left of a norm's name without the usual words: "actor", or "" for the whole model."""
    return _USUAL_WORDS.sub("", _plain(name))


def matters(name: str) -> bool:
    """Whether the report may have a use for the column."""
    known = last_word(name) in (*STEP, *LOSS, *FIELDS, *FLAGS, *_OTHERS)
    return known or norm_fit(name) > 0 or layer_of(name) is not None
