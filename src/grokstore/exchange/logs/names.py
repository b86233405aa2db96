"""The names that people give to a log's columns. Each pattern matches a name as `key` spells it."""

import re
import unicodedata
from functools import lru_cache
from itertools import product

HELD_OUT = (("test", "testing"), ("val", "valid", "validation"), ("eval", "evaluation", "heldout", "dev"))
TRAIN = ("train", "training", "fulltrain")
SPLITS = frozenset(TRAIN).union(*HELD_OUT)
_KERAS = ("categoricalaccuracy", "sparsecategoricalaccuracy", "binaryaccuracy")
ACCURACY = ("acc", "accuracy", "accs", "accuracies", "acc1", "top1", "top1acc", "acctop1", *_KERAS)
LOSS = ("loss", "losses")

SPLIT_COLUMNS = ("split", "phase", "mode", "stage", "set", "subset", "inputtype")
METRIC_COLUMNS = ("metric", "metricname", "tag", "key", "variable", "name")
LABEL_COLUMNS = {
    **dict.fromkeys(("seed", "modelseed", "initseed"), "seed"),
    **dict.fromkeys(("partition", "dataseed", "splitseed"), "partition"),
}
RUN_COLUMNS = ("run", "runid", "runname", "trial", "experiment", "config")
DATES = ("walltime", "timestamp", "timestamps", "datetime", "date", "createdat", "loggedat")
CLOCKS = ("", "unnamed0", "index", "runtime", *DATES)  # which measure nothing of the model
KIND_COLUMNS = ("type", "kind", "event", "record", "recordtype", "split")
NOT_EVALUATIONS = ("header", "meta", "metadata", "config", "hparams", "summary", "final", "best")

_STEPS = ("step", "steps", "globalstep", "trainerglobalstep", "trainglobalstep", "trainstep", "trainsteps")
_UPDATES = ("iteration", "iterations", "iter", "iters", "update", "updates", "logsteps", "evalsteps")
_EPOCHS = ("epoch", "epochs", "logepochs", "evalepochs")
STEP_KINDS = (_STEPS + _UPDATES, _EPOCHS)  # names of one kind count the same thing
LOG_CALLS = "_step"  # Weights & Biases counts its own calls under this name
_SUFFIXES = ("", "epoch", "history", "pct", "percent", "step")  # best first


@lru_cache(maxsize=65_536, typed=True)
def key(name: object) -> str:
    """A name without case, spacing or punctuation, and without a prefix such as 'metrics/' or 'RUN - '."""
    text = unicodedata.normalize("NFKC", str(name)).casefold().rpartition(" - ")[2]
    return re.sub(r"[\W_]+", "", re.sub(r"^(metrics|logs|scalars)[/.]", "", text))


def spellings(splits: tuple[str, ...], measures: tuple[str, ...]) -> tuple[str, ...]:
    names = (
        name + suffix
        for suffix, split, measure in product(_SUFFIXES, splits, measures)
        for name in (split + measure, measure + split)
    )
    return tuple(dict.fromkeys(names))


_ANY_HELD_OUT = [spellings(words, ACCURACY) for words in HELD_OUT]
BARE_ACCURACY = spellings(("",), ACCURACY)
BARE_LOSS = spellings(("",), LOSS)

USUAL = {  # best first
    "step": _STEPS + _UPDATES + _EPOCHS,
    "test_acc": tuple(name for names in _ANY_HELD_OUT for name in names),
    "train_acc": spellings(TRAIN, ACCURACY) + BARE_ACCURACY,
    "test_loss": tuple(name for words in HELD_OUT for name in spellings(words, LOSS)),
    "train_loss": spellings(TRAIN, LOSS) + BARE_LOSS,
    "weight_norm": ("weightnorm", "weightnorms", "paramnorm", "parameternorm"),
    "effective_dim": ("effectivedim",),
    "fve_top5": ("fvetop5",),
    "attention_entropy": ("attentionentropy",),
}
"""The keys that each role goes by."""

ROLES = {name: role for role, names in USUAL.items() for name in names}

_MACHINE_WORD = re.compile(
    r"paths?|\w*dir|directory|folder|file(name)?|cwd|root|home|ur[li]|host(name)?|node(name)?|machine|server"
    r"|user(name)?|email|pid|worker|computer|nodelist|addr(ess)?|ip|master"
)
_HOST = re.compile(
    r"(\S+@)?(\d{1,3}(\.\d{1,3}){3}|localhost|[\w-]+(\.[\w-]+)+\.[a-z]{2}"
    r"|[\w.-]+\.(com|org|net|edu|gov|io|ai|cloud|local|lan|internal|localdomain|cluster))(:\d+)?"
)
_TIMER_WORD = re.compile(r"(run|wall)?time|seconds|secs?|duration|elapsed|eta")
_PATH = re.compile(r"^(~|\.{0,2})/|\\|://|/.*/|/[^/]*\.[a-z]\w{0,11}$", re.IGNORECASE)
_RESULT_WORD = re.compile(
    r"accs?|accuracy|loss(es)?|final|best|last|grok(ked|king)?|(run)?time|seconds|secs|duration|elapsed"
    r"|date|timestamp|start(ed)?|end(ed)?"
)


def held_out_set(name: str) -> int | None:
    """Which kind of held-out set a column speaks of, as a position in HELD_OUT."""
    return next((i for i, words in enumerate(HELD_OUT) if any(word in key(name) for word in words)), None)


def is_accuracy(name: str) -> bool:
    return bool(re.search(r"(?<![a-z])acc(s|uracy|uracies)?(?![a-z])", name.casefold()))


def _words(name: str) -> list[str]:
    return [word.casefold() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def is_path(value: object) -> bool:
    return isinstance(value, str) and _PATH.search(value.strip()) is not None


def is_host(value: object) -> bool:
    return isinstance(value, str) and len(value) < 300 and _HOST.fullmatch(value.strip()) is not None


def is_timer(name: str) -> bool:
    return any(map(_TIMER_WORD.fullmatch, _words(name)))


def is_private(name: str, value: object) -> bool:
    """Whether a setting describes the user's machine, as a path or a host does, and not the experiment."""
    about_the_machine = any(map(_MACHINE_WORD.fullmatch, _words(name)))
    about_the_job = key(name) == "pid" or key(name).startswith("slurm")
    return is_path(value) or is_host(value) or about_the_job or (about_the_machine and isinstance(value, str))


def is_setting(name: str) -> bool:
    """Whether a value that a run states once may be a setting. A result or a time is none."""
    if key(name) in CLOCKS:
        return False
    words = _words(name)
    if words[:1] == ["loss"]:  # loss=mse, loss_scale=4
        return True
    return not any(map(_RESULT_WORD.fullmatch, words))


def in_file_name(stem: str) -> str | None:
    """The column that a file is named after, as in run-3-tag-val_acc or test_acc_seed1."""
    words = list(re.finditer(r"[^\W_]+", stem))
    spans = (stem[first.start() : last.end()] for i, first in enumerate(words) for last in words[i : i + 4])
    known = [span for span in spans if key(span) in ROLES]
    return max(known, key=lambda span: (ROLES[key(span)] != "step", len(span)), default=None)


def split_in_file_name(stem: str) -> str | None:
    """The split that a file is named after, as in val_log."""
    return next((word for word in re.findall(r"[^\W_]+", stem) if key(word) in SPLITS), None)
