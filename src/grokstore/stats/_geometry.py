"""The shape of token tables, and the entropy of attention."""

from functools import partial

import numpy as np
import xarray as xr

from grokstore.stats._arguments import Dims, dim_names, quoted
from grokstore.stats._token_tables import (
    Frequencies,
    TableGeometry,
    checked_tables,
    entropy,
    filled_cells,
    finite_tables,
    measure_tables,
    whole_numbers,
)


def effective_dim(e: xr.DataArray) -> xr.DataArray:
    """exp of the entropy of the centred table's normalised squared singular values.

    Like every measure of a table, it reduces `token` and `feature`, ignores NaN padding after the last row
    and column, and is NaN for an absent table, one that is not finite and one whose rows are all equal.

    Args:
        e: Token tables, with the dimensions `token` and `feature`.

    Returns:
        One value for each table.

    Examples:
        >>> cube = grokstore.example().cube(group="representation", config="baseline", embeddings=True)
        >>> e = cube.token_embedding.sel(seed=42, checkpoint=50_000)
        >>> round(stats.effective_dim(e).item(), 1)
        29.2
    """
    return measure_tables(e, "effective_dim", TableGeometry.effective_dim)


def variance_rank(e: xr.DataArray, fraction: float = 0.9) -> xr.DataArray:
    """The fewest principal components that explain at least this fraction of the table's variance.

    Args:
        e: Token tables, with the dimensions `token` and `feature`.
        fraction: The share of the variance to explain.

    Returns:
        One value for each table.

    Examples:
        >>> cube = grokstore.example().cube(group="representation", config="baseline", embeddings=True)
        >>> e = cube.token_embedding.sel(seed=42, checkpoint=50_000)
        >>> stats.variance_rank(e, 0.9).item()
        23.0
    """
    if not 0 < fraction <= 1:
        raise ValueError(f"fraction must be above 0 and at most 1, such as 0.9, not {fraction!r}")
    return measure_tables(
        e, "variance_rank", partial(TableGeometry.variance_rank, fraction=fraction)
    ).assign_attrs(fraction=fraction)


def fourier_fve(e: xr.DataArray, frequencies: Frequencies = None) -> xr.DataArray:
    """The power at ±k over all power at k ≠ 0, along the tokens, summed over these frequencies.

    A cube's tables are taken in their task's order: that of discrete logarithms for multiplication and
    division. Where no order is known, the result is NaN. An array of your own is taken in the order given.

    The default is each table's five strongest frequencies. They fold modulo the length of the cycle, and two
    that fold together count once.

    Args:
        e: Token tables, with the dimensions `token` and `feature`.
        frequencies: The frequencies to sum over.

    Returns:
        A share from 0 to 1 for each table.

    Examples:
        >>> cube = grokstore.example().cube(group="representation", config="baseline", embeddings=True)
        >>> e = cube.token_embedding.sel(seed=42, checkpoint=50_000)
        >>> round(stats.fourier_fve(e).item(), 2)
        0.15
    """
    return measure_tables(
        e, "fourier_fve", partial(TableGeometry.fve, frequencies=whole_numbers(frequencies)), cyclic=True
    )


def norm_cv(e: xr.DataArray) -> xr.DataArray:
    """The sample SD of the row norms over their mean. The table is not centred.

    Args:
        e: Token tables, with the dimensions `token` and `feature`.

    Returns:
        One value for each table.

    Examples:
        >>> cube = grokstore.example().cube(group="representation", config="baseline", embeddings=True)
        >>> e = cube.token_embedding.sel(seed=42, checkpoint=50_000)
        >>> round(stats.norm_cv(e).item(), 3)
        0.086
    """
    return measure_tables(e, "norm_cv", TableGeometry.norm_cv)


def fourier_spectrum(e: xr.DataArray) -> xr.DataArray:
    """The share of the power at ±k, along a new `frequency` dimension from 1 to p // 2.

    The shares of each table sum to one. A table of a smaller modulus is NaN beyond its own p // 2. The
    tokens are in the order of `fourier_fve`.

    Args:
        e: Token tables, with the dimensions `token` and `feature`.

    Returns:
        The shares, with `frequency` in place of `token` and `feature`.

    Examples:
        >>> cube = grokstore.example().cube(group="representation", config="baseline", embeddings=True)
        >>> e = cube.token_embedding.sel(seed=42, checkpoint=50_000)
        >>> stats.fourier_spectrum(e).idxmax("frequency").item()
        37.0
    """
    cells = filled_cells(checked_tables(e))
    frequencies = np.arange(1, e.sizes["token"] // 2 + 1)
    shares = np.full((len(cells), len(frequencies)), np.nan)
    for row, table in finite_tables(e, cells, cyclic=True):
        if table.has_spectrum:
            shares[row, : len(table.spectrum)] = table.spectrum
    return cells.dataset({"power": shares}, ["frequency"])["power"].assign_coords(frequency=frequencies)


def attention_entropy(
    weights: xr.DataArray, key: str = "key", dim: Dims = ("example", "layer", "head", "query")
) -> xr.DataArray:
    """The natural-log entropy of attention weights along `key`, averaged over those of `dim` that they have.

    Training records this on the held-out examples, as the cube's `attention_entropy`.

    Args:
        weights: Attention weights that sum to one along `key`.
        key: The dimension of the attended positions.
        dim: The dimensions to average over.

    Returns:
        The mean entropy, in nats.

    Examples:
        >>> uniform = xr.DataArray(np.full((3, 3), 1 / 3), dims=("query", "key"))
        >>> round(stats.attention_entropy(uniform).item(), 3)
        1.099
    """
    if key not in weights.dims:
        raise ValueError(f"the weights have no dimension {key!r}; choose key among {quoted(weights.dims)}")
    if ((abs(weights.sum(key, skipna=False) - 1) > 1e-3) | (weights < 0).any(key)).any():
        raise ValueError(
            f"attention weights must be probabilities that sum to 1 along {key!r}; apply softmax"
        )
    nats: xr.DataArray = xr.apply_ufunc(entropy, weights.astype(np.float64), input_core_dims=[[key]])
    names = nats.dims if dim is None else dim_names(dim)
    return nats.mean([name for name in names if name in nats.dims]).rename("attention_entropy")
