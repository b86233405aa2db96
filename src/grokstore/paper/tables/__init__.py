"""The paper's tables, from a store's runs."""

from collections.abc import Callable
from dataclasses import replace

from grokstore.errors import GrokstoreError
from grokstore.paper.quantities import PaperQuantities
from grokstore.paper.tables import crossings, factorial, geometry, partitions
from grokstore.report.render.document import ShellCommand, Table
from grokstore.report.tables import Builders

Builder = Callable[[PaperQuantities], Table]

_OUTCOMES = (
    "Runs that cross 95% test accuracy by epoch 50,000, their mean epoch ± SD, and the RMST of all runs"
)

TABLES: dict[str, tuple[Builder, str]] = {  # with the caption of each
    "S11": (crossings.depth, f"{_OUTCOMES}, at each depth."),
    "1": (factorial.projection, "The first crossing without and with projection, under weight decay."),
    "2": (partitions.validation, f"{_OUTCOMES}, over five partitions."),
    "S1": (crossings.inventory, "The groups of the study, and how many of their runs are done."),
    "S2": (crossings.ablation, f"{_OUTCOMES}, with each component removed."),
    "S3": (crossings.factorial, f"{_OUTCOMES}, in the full factorial."),
    "S4": (crossings.normalization, f"{_OUTCOMES}, under each normalization."),
    "S5": (crossings.logit_scale, f"{_OUTCOMES}, at each logit scale."),
    "S6": (crossings.frequencies, f"{_OUTCOMES}, for each set of initial frequencies."),
    "S7": (partitions.validation_again, "First crossings and final accuracy over five partitions."),
    "S8": (partitions.persistence, "How many runs stay above 95% test accuracy after their first crossing."),
    "S9": (geometry.representation, "The geometry of the token table at epoch 50,000."),
    "S10": (crossings.transfer, f"{_OUTCOMES}, on other tasks and with uniform attention."),
    "advantage": (partitions.advantage, "The epochs that Sphere+Fourier saves over the baseline."),
    "by-partition": (partitions.by_partition, "The epochs that Sphere+Fourier saves in each partition."),
    "matched-endpoints": (partitions.matched_endpoints, "Which run of each matched pair ends above 95%."),
    "relapses": (partitions.relapses, "How many relapses reach the training set."),
    "soft": (crossings.soft, f"{_OUTCOMES}, at each weight of the soft penalty."),
    "dimension": (geometry.dimension, "The effective dimensionality of the token table over training."),
    "effects": (factorial.effects, "The main effects and interactions of the factorial, in epochs."),
    "fourier-timing": (geometry.fourier_timing, "When Fourier structure rises, relative to the crossing."),
    "endpoint": (geometry.endpoint, "The geometry of the token table where each run ended."),
}
NOT_RUN = Table(
    "paper", "The paper's tables", [], [], ["Not run.", ShellCommand("grokstore train --group depth")]
)
"""The one line that stands for them all, in a store without the paper's groups."""


def builders(results: PaperQuantities) -> Builders:
    def builder(name: str) -> Callable[[], Table]:
        return lambda: _build(results, name)

    return {name: builder(name) for name in TABLES}


def _build(results: PaperQuantities, name: str) -> Table:
    if results.source.customised:
        raise GrokstoreError(
            f"The paper's table {name} is of whole groups, at 95% test accuracy, so it takes no --where, "
            "--partition, --threshold or --variable. Name a group's summary, as in --table group-depth."
        )
    build, caption = TABLES[name]
    return replace(build(results), caption=caption)
