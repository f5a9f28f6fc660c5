"""Tells what a column holds from the names that trainers and loggers give their columns."""

import functools
import re
from collections.abc import Mapping
from enum import IntEnum

_MOST_CACHED_NAMES = 2**16  # A log may have a column for each parameter of a large model.


class Fit(IntEnum):
    """How surely a name stands for the gradient norm from before clipping."""

    UNFIT = 0
    SOME_NORM = 1
    AFTER_CLIPPING = 2
    LIKELY = 3
    PLAIN = 4
    BEFORE_CLIPPING = 5
    GRADCLIPS_OWN = 6


def _letters(text: str) -> str:
    """Returns the text in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", text.lower())


_GRAD_NORM = re.compile(
    r"(train)?(total|global)?(l2)?(grad(ient)?s?|g)(l?2|20)?norm(l2)?(total|global|step)?"
    r"|totalnorm|globalnorm|(train)?l2normgradglobal|gn|grdn"
)
# These are W&B's envelope of a curve, Megatron's second axis, and the setting max_grad_norm.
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
_WHOLE_MODEL = re.compile(r"(actor|policy|model|all|avg|average|mean|unscaled|metrics?|stats)*")
_PART_OF_A_MODEL = re.compile(
    r"(?<![a-z])(weight|bias|embed[a-z]*|(lm.)?head|(layer|block)s?[._/]?\d+)(?![a-z])", re.I
)
_LAYER = re.compile(r"(?:grad(?:_[\d.]+)?|layer)_norms?/(.+)|^layers/(.+)", re.I)
_RATE = re.compile(r"(?<![a-z])(time|tok(ens?)?|samples|m?s|secs?|seconds)/(step|iter|it)$", re.I)
_HELD_OUT = re.compile(r"(?<![a-z])(eval|val|valid|validation|test)(?![a-z])", re.I)

# The reader of printed text adds these two columns for a "12/40" that has no name.
COUNTER = "(counter)"
COUNTER_END = "(counter's end)"

# The names in the following tuples are written as `last_word` returns them. Of the names for the
# step, an earlier one is preferred.
_NAMED_STEP = (
    *("globalstep", "step", "trainstep", "trainingstep", "optimizerstep", "optstep", "curstep"),
    *("currentstep", "completedstep", "iteration", "trainingiteration", "iter", "niter", "itr"),
    *("iterations", "steps", "globalsteps", "currentsteps", "numupdates", "update", "updates"),
    "it",
)
STEP = (*_NAMED_STEP, _letters(COUNTER))
LOSS = (
    *("loss", "trainloss", "trainingloss", "lossstep", "trainlossstep", "lmloss", "celoss"),
    *("globalavgloss", "reducedtrainloss", "trl"),
)
FIELDS = ("lr", "learningrate", "epoch", "batch", "batchid", "batchidx", "consumedsamples")
FLAGS = ("clipped", "skipped")
RUN = ("run", "runname", "runid", "runuuid", "experiment", "experimentname", "expname")
_OTHERS = ("limit", "skippedsteps", "largestnorm", _letters(COUNTER_END))


def run_of(name: str) -> str:
    """Returns the run in a name of the form "run - metric", which W&B's exports have."""
    return name.rpartition(" - ")[0]


def metric_of(name: str) -> str:
    """Returns the name without its run."""
    return name.rpartition(" - ")[2]


def in_run(run: str, row: Mapping[str, object]) -> dict[str, object]:
    """Renames a row's metrics to "run - metric", so that each run has columns of its own."""
    return {name if is_step(name) else f"{run} - {name}": cell for name, cell in row.items()}


@functools.lru_cache(maxsize=_MOST_CACHED_NAMES)
def last_word(name: str) -> str:
    """Returns "gradnorm" for "run - train/Grad_Norm", and "step" for "step/max_steps"."""
    return _letters(metric_of(name).lower().removesuffix("/max_steps").rpartition("/")[2])


def is_step(name: str) -> bool:
    """Returns whether the name is one that trainers give to their step number."""
    return last_word(name) in _NAMED_STEP


def is_rate(name: str) -> bool:
    """Returns whether the name ends like a step's but means "per step", as "tokens/step" does."""
    return bool(_RATE.search(name))


@functools.lru_cache(maxsize=_MOST_CACHED_NAMES)
def layer_of(name: str) -> str | None:
    """Returns the layer in a name such as Lightning's "grad_2.0_norm/head.weight", or None."""
    match = _LAYER.search(metric_of(name))
    if not match or _NEVER_THE_NORM.search(name):
        return None
    if norm_fit(name) > Fit.LIKELY or norm_fit(name) == Fit.AFTER_CLIPPING:
        return None
    return match[1] or match[2]


def is_held_out(name: str) -> bool:
    """Returns whether the name belongs to validation or test data."""
    return bool(_HELD_OUT.search(metric_of(name)))


def _without_repeat_number(name: str) -> str:
    """Returns the metric without the " (2)" that marks its second appearance in a line."""
    return re.sub(r" \(\d+\)$", "", metric_of(name))


@functools.lru_cache(maxsize=_MOST_CACHED_NAMES)
def norm_fit(name: str) -> Fit:
    """Returns how surely the name stands for the gradient norm from before clipping."""
    metric = _without_repeat_number(name)
    whole, word = _letters(metric), last_word(metric)

    def is_plain_without(mark: re.Pattern[str]) -> bool:
        return any(_GRAD_NORM.fullmatch(mark.sub("", each)) for each in (word, whole))

    if _NEVER_THE_NORM.search(metric):
        return Fit.UNFIT
    if whole == "gradclipgradnorm":
        return Fit.GRADCLIPS_OWN
    if _GRAD_NORM.fullmatch(word) or _GRAD_NORM.fullmatch(whole):
        return Fit.PLAIN
    if is_plain_without(_BEFORE_CLIPPING):
        return Fit.BEFORE_CLIPPING
    if is_plain_without(_AFTER_CLIPPING):
        return Fit.AFTER_CLIPPING
    if ("grad" in whole and "norm" in whole) or word.endswith(("gnorm", "totalnorm")):
        return Fit.LIKELY
    if word == "norm":
        return Fit.SOME_NORM
    return Fit.UNFIT


def may_be_partial_norm(name: str) -> bool:
    """Returns whether a norm's name has words that may narrow it, as "grad/norm_gamma" has."""
    metric = _without_repeat_number(name)
    if _PART_OF_A_MODEL.search(metric):
        return True
    if norm_fit(metric) not in (Fit.LIKELY, Fit.SOME_NORM):
        return False
    # Printed text often has unrelated words before the name, as in "batch done grad norm: 2".
    words = metric.split()
    if any(norm_fit(" ".join(words[start:])) >= Fit.PLAIN for start in range(1, len(words))):
        return False
    return not _WHOLE_MODEL.fullmatch(owner_of(metric))


def owner_of(name: str) -> str:
    """Returns whose norm this is, such as "actor". It is empty for the whole model's norm."""
    return _USUAL_WORDS.sub("", _letters(name))


@functools.lru_cache(maxsize=4096)
def matters(name: str) -> bool:
    """Returns whether the report may have a use for the column."""
    is_known = last_word(name) in (*STEP, *LOSS, *FIELDS, *FLAGS, *_OTHERS)
    return is_known or norm_fit(name) != Fit.UNFIT or layer_of(name) is not None
