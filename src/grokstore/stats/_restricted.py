"""The restricted mean crossing time of each pool of runs, with its bounds and its interval."""

import numpy as np

from grokstore.stats._arguments import Columns, Flags, Interval, check_choice, normal_quantile
from grokstore.stats._bounded import lower_end, upper_end
from grokstore.stats._brackets import Brackets, known
from grokstore.stats._kaplan_meier import Curves
from grokstore.stats._pooled import Pooled
from grokstore.stats._pools import Pools
from grokstore.stats._warnings import ExtrapolationWarning, warn


def restricted_mean(
    pooled: Pooled, pools: Pools, brackets: Brackets, level: float, interval: Interval
) -> Columns:
    """`rmst` with `min`, `max`, `se`, `lo`, `hi` and `extrapolated`, of all the runs or of one side."""
    check_choice("interval", interval, "bounded", "normal")
    horizon = pooled.horizon
    least = pools.mean(brackets.earliest)
    most = pools.mean(brackets.latest_restricted)
    area, se, extrapolated = Curves(pools, brackets).area(horizon)
    if interval == "bounded":
        estimate = known(least, most)
        lo = lower_end(pools.take(brackets.earliest), 0, level)
        hi = upper_end(pools.take(brackets.latest_restricted), horizon, level)
    else:
        # Kaplan–Meier assumes that a run's censoring says nothing of its time.
        estimate = np.where(pools.any(brackets.untimed | pooled.stopped_short), np.nan, area)
        lo = estimate - normal_quantile(level) * se
        hi = estimate + normal_quantile(level) * se
        warn_if_extrapolated(extrapolated & ~np.isnan(estimate))
    return {
        "rmst": estimate,
        "min": least,
        "max": most,
        "se": pooled.if_independent(np.where(np.isnan(estimate), np.nan, se)),
        "lo": pooled.if_independent(lo),
        "hi": pooled.if_independent(hi),
        "extrapolated": extrapolated,
    }


def warn_if_extrapolated(extrapolated: Flags) -> None:
    if extrapolated.any():
        warn(
            "a few runs that were watched for longer stand in for the undecided ones, so the Kaplan–Meier "
            "estimate and its standard error cannot be trusted; finish the runs, pass an earlier horizon=, "
            "or use the default interval: see `extrapolated`",
            ExtrapolationWarning,
        )
