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
CLOCKS = ("", "unnamed0", "index", "walltime", "timestamp", "runtime")  # which measure nothing of the model
KIND_COLUMNS = ("type", "kind", "event", "record", "recordtype", "split")
NOT_EVALUATIONS = ("header", "meta", "metadata", "config", "hparams", "summary", "final", "best")

_STEPS = ("step", "steps", "globalstep", "trainerglobalstep", "trainglobalstep", "trainstep", "trainsteps")
_UPDATES = ("iteration", "iterations", "iter", "iters", "update", "updates", "logsteps", "evalsteps")
_EPOCHS = ("epoch", "epochs", "logepochs", "evalepochs")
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

KNOWN = frozenset(name for names in USUAL.values() for name in names)


def held_out_set(name: str) -> int | None:
    """Which kind of held-out set a column speaks of, as a position in HELD_OUT."""
    return next((i for i, words in enumerate(HELD_OUT) if any(word in key(name) for word in words)), None)


def is_accuracy(name: str) -> bool:
    return bool(re.search(r"(?<![a-z])acc(s|uracy|uracies)?(?![a-z])", name.casefold()))


def in_file_name(stem: str) -> str | None:
    """The metric that a file of one series is named after, as in run-3-tag-val_acc."""
    endings = (stem[match.start() :] for match in re.finditer(r"(?<![^\W_])[^\W_]", stem))
    return next((ending for ending in endings if key(ending) in KNOWN), None)
