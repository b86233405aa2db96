"""Settings as axes, in place of config labels."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from grokstore.stats._arguments import Labelled, listing, warn


def setting_names(x: xr.Dataset | xr.DataArray) -> list[Hashable]:
    """The coordinates that lie as the config labels do."""
    if "config" not in x.coords or not x["config"].ndim:
        return []
    along = set(x["config"].dims)
    return [
        n
        for n, c in x.coords.items()
        if n != "config" and c.dims and set(c.dims) <= along and n not in _RESULTS
    ]


_RESULTS = ("horizon", "horizon_inferred", "trajectory_id", "resolution", "crossing")


def require_only(configs: pd.DataFrame, names: Sequence[str]) -> None:
    """Given a row of settings for each config, see that these settings alone tell the configs apart."""
    for name in names:
        if name not in configs:
            raise ValueError(f"there is no setting {name!r}; choose among {listing(configs.columns)}")
        if (lacking := configs[name].isna() | (configs[name] == "")).any():
            raise ValueError(f"{name} is not known for config {lacking.idxmax()!r}; select the others first")
    others = [name for name in configs if name not in names and configs[name].nunique(dropna=False) > 1]
    for _, same in configs.groupby(list(names)) if names else [(None, configs)]:
        if len(same) > 1:
            differing = [name for name in others if same[name].nunique(dropna=False) > 1]
            raise ValueError(
                f"configs {listing(same.index[:2])} have the same "
                f"{' and '.join(names) or 'settings here'}, and "
                f"differ in {listing(differing or ['their labels'])}; name that setting too, or "
                "select one of them"
            )
    if others:
        warn(f"these configs also differ in {listing(others)}, so any effect may be theirs; select one value")


def by_settings(x: Labelled, *names: str) -> Labelled:
    """A cube or a result, with these settings as dimensions in place of `config`.

    Configs are never pooled: two with the same values are refused, and a further setting that varies draws a
    warning. A combination that no config has is an empty cell.

    Args:
        x: A cube, a result of a statistic, or one variable of either.
        *names: Settings or params. Each is sorted by value.

    Returns:
        The same, over the new dimensions. `config` stays as a coordinate.

    Examples:
        >>> summary = grokstore.example().cube(group="logit-scale").grok.summary()
        >>> round(stats.by_settings(summary, "logit_scale").rmst.sel(logit_scale=5).item())
        600
    """
    settings = [name for name in dict.fromkeys(names) if name not in x.dims]
    if "config" not in x.dims or not settings:
        raise ValueError('by_settings needs the dimension "config", and the name of at least one setting')
    configs = pd.DataFrame({name: x[name].values for name in setting_names(x)}, x["config"].values)
    require_only(configs, settings)
    places = pd.Series(np.arange(len(configs)), pd.MultiIndex.from_frame(configs[settings])).to_xarray()
    places = places.sortby(settings)
    result = x.drop_vars(settings).isel(config=places.fillna(0).astype(int))
    if (filled := places.notnull()).all():
        return result
    # A gap has taken the first config's place, and must show nothing of it.
    labels = {
        name: coord.variable.where(filled.variable, "" if coord.dtype.kind in "UO" else np.nan)
        for name, coord in result.coords.items()
        if set(settings) <= set(coord.dims) and name not in settings
    }
    return result.where(filled).assign_coords(labels)
