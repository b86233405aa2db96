"""Statistics of grokking runs: pure functions from labelled arrays to labelled arrays.

Importing this package also gives every xarray Dataset the `grok` accessor, as in `cube.grok.summary()`.
"""

from grokstore.stats._accessor import add_methods
from grokstore.stats._accuracy import accuracy
from grokstore.stats._align import align
from grokstore.stats._bootstrap import crossed_bootstrap
from grokstore.stats._checkpoints import geometry
from grokstore.stats._circuits import key_frequencies, neuron_frequencies
from grokstore.stats._compare import compare
from grokstore.stats._contrasts import conditional_ratio, rmst_contrast
from grokstore.stats._crossing import first_crossing, fourier_timing, grokking_delay
from grokstore.stats._factorial import factorial_effects
from grokstore.stats._geometry import (
    attention_entropy,
    effective_dim,
    fourier_fve,
    fourier_spectrum,
    norm_cv,
    variance_rank,
)
from grokstore.stats._logrank import logrank
from grokstore.stats._outcomes import outcomes
from grokstore.stats._paired import matched_difference, matched_endpoints, paired_advantage
from grokstore.stats._persistence import persistence, relapse_episodes
from grokstore.stats._phase import phase
from grokstore.stats._power import seeds_needed
from grokstore.stats._scaling import scaling_law
from grokstore.stats._settings import by_settings
from grokstore.stats._summary import summary
from grokstore.stats._survival import kaplan_meier, rmst
from grokstore.stats._warnings import ConfoundingWarning, CoverageWarning, ExtrapolationWarning, StatsWarning

__all__ = [
    "ConfoundingWarning",
    "CoverageWarning",
    "ExtrapolationWarning",
    "StatsWarning",
    "accuracy",
    "align",
    "attention_entropy",
    "by_settings",
    "compare",
    "conditional_ratio",
    "crossed_bootstrap",
    "effective_dim",
    "factorial_effects",
    "first_crossing",
    "fourier_fve",
    "fourier_spectrum",
    "fourier_timing",
    "geometry",
    "grokking_delay",
    "kaplan_meier",
    "key_frequencies",
    "logrank",
    "matched_difference",
    "matched_endpoints",
    "neuron_frequencies",
    "norm_cv",
    "outcomes",
    "paired_advantage",
    "persistence",
    "phase",
    "relapse_episodes",
    "rmst",
    "rmst_contrast",
    "scaling_law",
    "seeds_needed",
    "summary",
    "variance_rank",
]

add_methods(globals()[name] for name in __all__)
