"""The shape of a token table. Each measure is written for one table, then lifted over the labels."""

import itertools
import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence, Set
from functools import cached_property, partial
from typing import Literal

import numpy as np
import xarray as xr

from grokstore.sparse.cells import BLOCK, Cells, check_size
from grokstore.stats._arguments import Dims, Floats, Ints, quoted
from grokstore.stats._measurements import Measurements
from grokstore.stats._runs import Runs

TABLE = ("token", "feature")
PHASE = "token_phase"
"""A coordinate of a cube's tables: how far around the task's cycle each token lies, or NaN."""
TOP = 5
_WHOLE_CYCLE = "a Fourier measure needs all the tokens, 0 to p − 1; do not select on token"
Frequencies = Collection[int] | None


def _entropy(shares: Floats) -> Floats:
    return np.asarray(-(shares * np.log(np.where(shares > 0, shares, 1))).sum(axis=-1))


class _Table:
    """The measures of one finite table, which share its decompositions. Equal rows have only a norm CV."""

    def __init__(self, rows: Floats, order: Ints) -> None:
        self.rows = rows
        self.varies = bool((rows != rows[0]).any())
        self.cycle = rows[order]  # the rows in Fourier order; none if no such order is known
        self.has_spectrum = bool((self.cycle != self.cycle[:1]).any())

    @cached_property
    def variance_shares(self) -> Floats:
        power = np.linalg.svd(self.rows - self.rows.mean(axis=0), compute_uv=False) ** 2
        return np.asarray(power / power.sum())

    @cached_property
    def spectrum(self) -> Floats:
        """The share of the power at ±k, for k = 1 … n // 2 on a cycle of n tokens."""
        power = (np.abs(np.fft.rfft(self.cycle - self.cycle.mean(axis=0), axis=0)[1:]) ** 2).sum(axis=1)
        power[: (len(self.cycle) - 1) // 2] *= 2  # for even n, the last frequency is its own mirror image
        return np.asarray(power / power.sum())

    def effective_dim(self) -> float:
        return float(np.exp(_entropy(self.variance_shares))) if self.varies else math.nan

    def variance_rank(self, fraction: float) -> float:
        if not self.varies:
            return math.nan
        return float(np.searchsorted(np.cumsum(self.variance_shares), fraction - 1e-12) + 1)

    def fve(self, frequencies: Frequencies = None) -> float:
        if not self.has_spectrum:
            return math.nan
        if frequencies is None:
            return float(np.sort(self.spectrum)[-TOP:].sum())
        length = len(self.cycle)
        folded = {min(k % length, -k % length) for k in frequencies} - {0}
        return float(sum(self.spectrum[k - 1] for k in sorted(folded)))

    def norm_cv(self) -> float:
        norms = np.linalg.norm(self.rows, axis=1)
        return float(norms.std(ddof=1) / norms.mean()) if norms.any() else math.nan


def _whole_numbers(frequencies: Frequencies) -> Frequencies:
    if frequencies is None:
        return None
    values = np.asarray(list(frequencies) if isinstance(frequencies, Set) else frequencies)
    if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
        raise ValueError(
            f"frequencies must be a list of whole numbers, such as [14, 35], not {frequencies!r}"
        )
    return [int(k) for k in values]


def _checked(e: xr.DataArray) -> xr.DataArray:
    if not isinstance(e, xr.DataArray) or not set(TABLE) <= set(e.dims):
        raise ValueError(
            "expected a DataArray with dimensions 'token' and 'feature', such as "
            "store.cube(embeddings=True).token_embedding or xr.DataArray(table, dims=('token', 'feature'))"
        )
    return e


def token_tables(cube: xr.Dataset) -> xr.DataArray:
    if "token_embedding" not in cube:
        raise ValueError("this cube has no token tables; make it with store.cube(..., embeddings=True)")
    return _checked(cube["token_embedding"])


def _tables(e: xr.DataArray, cells: Cells, cyclic: bool) -> Iterator[tuple[int, _Table]]:
    """Each row's table without its padding, leaving out those that are not finite."""
    phases = cells.gather(e[PHASE]) if cyclic and PHASE in e.coords else None
    in_order = "token" not in e.coords or np.array_equal(e["token"], np.arange(e.sizes["token"]))
    whole = "modulus" not in e.coords or not (e["modulus"] > e.sizes["token"]).any()
    if cyclic and phases is None and not (in_order and whole):
        raise ValueError(_WHOLE_CYCLE)
    e = e.transpose(..., *TABLE)
    step = max(1, BLOCK // max(1, e.sizes["token"] * e.sizes["feature"]))
    blocks = (cells.gather(e, slice(start, start + step)) for start in range(0, len(cells), step))
    for row, padded in enumerate(itertools.chain.from_iterable(blocks)):
        table = padded.astype(np.float64)
        tokens, features = (np.flatnonzero(~np.isnan(table).all(axis=axis)) for axis in (1, 0))
        if len(tokens) < 2:
            continue
        table = table[: tokens[-1] + 1, : features[-1] + 1]
        if np.isfinite(table).all():
            yield (
                row,
                _Table(table, np.arange(len(table)) if phases is None else _order(phases[row], len(table))),
            )


def _order(phases: Floats, tokens: int) -> Ints:
    """The tokens that lie on the cycle, in its order."""
    order = np.argsort(phases)[: np.count_nonzero(~np.isnan(phases))]
    if not np.allclose(phases[order] * len(order), np.arange(len(order))) or (order >= tokens).any():
        raise ValueError(_WHOLE_CYCLE)
    return order


def _filled(e: xr.DataArray) -> Cells:
    """The cells that hold a table, known from one corner of each."""
    if not e.sizes["token"] or not e.sizes["feature"]:
        return Cells.where(e.count(TABLE) > 0)
    corner = e.drop_vars(PHASE, errors="ignore").isel(token=0, feature=0, drop=True)
    check_size(corner.size)
    return Cells.where(corner.notnull())


def _lift(
    e: xr.DataArray, name: str, measure: Callable[[_Table], float], cyclic: bool = False
) -> xr.DataArray:
    cells = _filled(_checked(e))
    values = np.full(len(cells), np.nan)
    for row, table in _tables(e, cells, cyclic):
        values[row] = measure(table)
    return cells.dataset({name: values})[name]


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
    return _lift(e, "effective_dim", _Table.effective_dim)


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
    return _lift(e, "variance_rank", partial(_Table.variance_rank, fraction=fraction)).assign_attrs(
        fraction=fraction
    )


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
    return _lift(e, "fourier_fve", partial(_Table.fve, frequencies=_whole_numbers(frequencies)), cyclic=True)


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
    return _lift(e, "norm_cv", _Table.norm_cv)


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
    cells = _filled(_checked(e))
    frequencies = np.arange(1, e.sizes["token"] // 2 + 1)
    shares = np.full((len(cells), len(frequencies)), np.nan)
    for row, table in _tables(e, cells, cyclic=True):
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
    entropy: xr.DataArray = xr.apply_ufunc(_entropy, weights.astype(np.float64), input_core_dims=[[key]])
    names: Sequence[Hashable] = entropy.dims if dim is None else [dim] if isinstance(dim, str) else dim
    return entropy.mean([name for name in names if name in entropy.dims]).rename("attention_entropy")


def geometry(
    cube: xr.Dataset, checkpoint: int | Literal["last"] | None = None, *, frequencies: Frequencies = None
) -> xr.Dataset:
    """Every measure of the token tables in a cube made with `embeddings=True`.

    By default the result keeps the `checkpoint` dimension. Name an epoch for that one alone, or "last" for
    each run's own last checkpoint, which differs from run to run under early stopping.

    All are NaN where a run has no such checkpoint.

    Args:
        cube: A cube with token tables.
        checkpoint: An epoch, "last", or None for all.
        frequencies: The frequencies of `fve_given`.

    Returns:
        A Dataset with these variables.

        - `effective_dim`, `rank_90`, `rank_99`, `fve_top5`, `norm_cv`: as the functions of the same names.
        - `fve_given`: the FVE of `frequencies`, if they are given.
        - `attention_entropy`, `test_acc`: the cube's values at the same epoch.
        - `checkpoint_epoch`: that epoch.

    Examples:
        >>> cube = grokstore.example().cube(group="representation", config="baseline", embeddings=True)
        >>> round(stats.geometry(cube, 50_000).effective_dim.mean().item(), 1)
        21.9
    """
    runs = Runs(cube)
    e = token_tables(cube)
    if checkpoint is not None and checkpoint != "last":
        if checkpoint not in (stored := e["checkpoint"].values.ravel().tolist()):
            raise ValueError(
                f"there is no checkpoint {checkpoint!r}; choose 'last' or among {quoted(stored)}"
            )
        e = e.sel(checkpoint=checkpoint) if "checkpoint" in e.dims else e
    epochs = e["checkpoint"].values.ravel()
    held = np.zeros((len(runs), len(epochs)), bool)
    if e.size:
        held = ~np.isnan(runs.cells.gather(e.isel(token=0, feature=0))).reshape(held.shape)
    if checkpoint == "last":
        held &= epochs == np.where(held, epochs, -1).max(axis=1, initial=-1, keepdims=True)
    run, column = np.nonzero(held)
    # A last axis of checkpoints gives each table its place; it is dropped again when each run has one.
    sizes = {**runs.cells.sizes, "checkpoint": len(epochs)}
    tables = Cells(sizes, runs.cells.labels, runs.cells.flat[run] * len(epochs) + column)

    measures: dict[str, Callable[[_Table], float]] = {
        "effective_dim": _Table.effective_dim,
        "rank_90": partial(_Table.variance_rank, fraction=0.9),
        "rank_99": partial(_Table.variance_rank, fraction=0.99),
        "fve_top5": _Table.fve,
        "norm_cv": _Table.norm_cv,
    }
    if frequencies is not None:
        measures["fve_given"] = partial(_Table.fve, frequencies=_whole_numbers(frequencies))
    columns = {name: np.full(len(tables), np.nan) for name in measures}
    for row, table in _tables(e, tables, cyclic=True):
        for name, measure in measures.items():
            columns[name][row] = measure(table)
    for name in ("attention_entropy", "test_acc"):
        if name in cube:
            series = Measurements.of(runs, name)
            at_checkpoints = np.full(held.shape, np.nan)
            for number in np.unique(column):
                at_checkpoints[:, number] = series.first(series.value, series.epoch == epochs[number])
            columns[name] = at_checkpoints[held]
    columns["checkpoint_epoch"] = epochs[column].astype(np.float64)
    if checkpoint is None and "checkpoint" in e.dims:
        return tables.dataset(columns).assign_coords(checkpoint=epochs)
    return Cells(runs.cells.sizes, runs.cells.labels, runs.cells.flat[run]).dataset(columns)
