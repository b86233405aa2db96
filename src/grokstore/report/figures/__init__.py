"""The figures. Each is a function that draws a cube, or any selection from one, on an Axes and returns it.

Without an Axes it makes a new pyplot figure. All that draw a cube take these keywords:

    planned: how many runs each curve, row or column should have, for counts such as "7 of 10 runs". By
        default, as many as the seeds and partitions in use would give.
    colours: a colour for any config, by its label.
    threshold, variable, direction: what a crossing is, as in `stats.first_crossing`. By default it is test
        accuracy above 0.95.

A cube that holds nothing for a figure raises ValueError.
"""

from grokstore.report.figures._branches import branches
from grokstore.report.figures._crossings import crossings
from grokstore.report.figures._curves import (
    aligned_curves,
    effective_dim,
    learning_curves,
    metric_curves,
    relapses,
)
from grokstore.report.figures._factorial import factorial
from grokstore.report.figures._pairs import attention, neurons
from grokstore.report.figures._partitions import partitions
from grokstore.report.figures._phases import phase_diagram
from grokstore.report.figures._progress import progress_measures
from grokstore.report.figures._scaling import scaling
from grokstore.report.figures._spectra import fourier_spectra, spectrum_over_time
from grokstore.report.figures._survival import kaplan_meier
from grokstore.report.figures._sweeps import depth, soft_penalty

__all__ = [
    "aligned_curves",
    "attention",
    "branches",
    "crossings",
    "depth",
    "effective_dim",
    "factorial",
    "fourier_spectra",
    "kaplan_meier",
    "learning_curves",
    "metric_curves",
    "neurons",
    "partitions",
    "phase_diagram",
    "progress_measures",
    "relapses",
    "scaling",
    "soft_penalty",
    "spectrum_over_time",
]
