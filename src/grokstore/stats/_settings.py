"""Settings as axes, in place of config labels."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from grokstore.stats._arguments import Flags, Labelled, quoted
from grokstore.stats._warnings import ConfoundingWarning, warn

FULL_LABEL = "config_label"
"""The coordinate that keeps the whole labels, once `config` holds only their own names."""
SIDE = "_side"
"""The coordinate that a comparison adds while it works: 0 for a and 1 for b."""
_NO_SETTINGS = (
    *("config", FULL_LABEL, SIDE, "horizon", "horizon_inferred", "trajectory_id"),
    *("resolution", "state", "pending", "crossing"),
)
# A cube leaves these empty for a run that does not use them, as S5 does not use `modulus`.
_SOMETIMES_UNUSED = ("operation", "modulus", "train_fraction", "width")
_SWEPT = re.compile(r"(^|,)[^,=]+=.*", re.DOTALL)


def own_name(label: object) -> str:
    """A config's label without the settings that a sweep added: "adam" for "adam,alpha=0.3"."""
    return _SWEPT.sub("", str(label))


def label_name(x: xr.Dataset | xr.DataArray) -> str:
    """The coordinate that holds whole config labels."""
    return FULL_LABEL if FULL_LABEL in x.coords else "config"


def setting_names(x: xr.Dataset | xr.DataArray) -> list[Hashable]:
    """The names of the settings and params: the coordinates that lie along the config labels."""
    if label_name(x) not in x.coords:
        return []
    along = set(x[label_name(x)].dims)
    return [
        name
        for name, coord in x.coords.items()
        if coord.dims and set(coord.dims) <= along and name not in _NO_SETTINGS
    ]


def other_settings(configs: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """The further settings that vary, in a table with a row for each config.

    Raises unless the settings that are named tell all the configs apart.
    """
    for name in names:
        if name not in configs:
            raise ValueError(f"there is no setting {name!r}; choose among {quoted(configs.columns)}")
        if (lacking := _lacking(configs[[name]])[name]).any():
            raise ValueError(f"{name} is not known for config {lacking.idxmax()!r}; select the others first")
    others = [name for name in configs.columns if name not in names and _varies(configs[name])]
    for _, same in configs.groupby(list(names)):
        if len(same) > 1:
            differing = [name for name in others if _varies(same[name])]
            raise ValueError(
                f"configs {quoted(same.index[:2])} have the same {' and '.join(names)}, and differ in "
                f"{quoted(differing or ['config'])}; name that too, or select one of them"
            )
    return others


def _lacking(settings: pd.DataFrame) -> pd.DataFrame:
    """Where a config has no value for a setting."""
    return settings.isna() | (settings == "")


def in_use(name: Hashable, values: NDArray[Any]) -> Flags:
    """Which values of a setting count in asking whether it varies. One that is not used confounds nothing."""
    if name not in _SOMETIMES_UNUSED:
        return np.ones(len(values), bool)
    return np.asarray(pd.notna(values) & (values.astype(object) != ""))


def _varies(values: "pd.Series[float]") -> bool:
    return values[in_use(values.name, values.to_numpy())].nunique(dropna=False) > 1


def warn_of_confounders(names: Sequence[Hashable]) -> None:
    if names:
        message = (
            f"these configs also differ in {quoted(names)}, so any effect may be theirs; select one value"
        )
        warn(message, ConfoundingWarning)


def by_settings(x: Labelled, *names: str) -> Labelled:
    """A cube or a result, with these settings as dimensions in place of `config`.

    Configs are never pooled: two with the same values are refused, and a further setting that varies draws a
    `ConfoundingWarning`. A combination that no config has is an empty cell. A config without a value for
    one of the settings, such as the parent of branches for `branch_epoch`, has no place and is left out.

    Args:
        x: A cube, a result of a statistic, or one variable of either.
        *names: Settings or params. Each is sorted by value. "config" stands for a config's own name, such as
            "adam" in "adam,alpha=0.3".

    Returns:
        The same, over the new dimensions. The labels stay as the coordinate `config`, or as `config_label` if
        "config" is among the names.

    Examples:
        >>> summary = grokstore.example().cube(group="logit-scale").grok.summary()
        >>> round(stats.by_settings(summary, "logit_scale").rmst.sel(logit_scale=5).item())
        600
    """
    axes = [name for name in dict.fromkeys(names) if name == "config" or name not in x.dims]
    if "config" not in x.dims or not axes:
        raise ValueError('by_settings needs the dimension "config", and the name of at least one setting')
    labels = x["config"].values
    configs = pd.DataFrame({name: x[name].values for name in setting_names(x)}, labels)
    if "config" in axes:
        configs["config"] = [own_name(label) for label in labels]
    placed = ~_lacking(configs[[name for name in axes if name in configs]]).any(axis=1).to_numpy()
    if placed.any():
        x = x.isel(config=np.flatnonzero(placed))
        configs = configs[placed]
    others = other_settings(configs, axes)
    if "config" in axes:  # a setting that only follows the name is what the name stands for
        others = [name for name in others if configs.groupby("config")[name].nunique(dropna=False).max() > 1]
    warn_of_confounders(others)

    places = pd.Series(np.arange(len(configs)), pd.MultiIndex.from_frame(configs[axes])).to_xarray()
    places = places.sortby(axes)
    settings = [name for name in axes if name != "config"]
    label = FULL_LABEL if "config" in axes else "config"
    result = x.drop_vars(settings).rename(config=label).isel({label: places.fillna(0).astype(int)})
    if (filled := places.notnull()).all():
        return result
    # A gap has taken the first config's place, and must show nothing of it.
    blanked = {
        name: coord.variable.where(filled.variable, "" if coord.dtype.kind in "UO" else np.nan)
        for name, coord in result.coords.items()
        if set(axes) <= set(coord.dims) and name not in axes
    }
    return result.where(filled).assign_coords(blanked)
