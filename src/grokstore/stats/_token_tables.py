"""The measures of one token table, and how the tables of a labelled array are read one by one."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Set
from functools import cached_property

import numpy as np
import xarray as xr

from grokstore.sparse.cells import BLOCK, Cells, check_size
from grokstore.stats._arguments import Floats, Ints

TABLE = ("token", "feature")
PHASE = "token_phase"
"""A coordinate of a cube's tables: how far around the task's cycle each token lies, or NaN."""
TOP = 5
_WHOLE_CYCLE = "a Fourier measure needs all the tokens, 0 to p − 1; do not select on token"
Frequencies = Collection[int] | None


def entropy(shares: Floats) -> Floats:
    """The entropy in nats of shares that sum to one along the last axis."""
    return np.asarray(-(shares * np.log(np.where(shares > 0, shares, 1))).sum(axis=-1))


class TableGeometry:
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
        return float(np.exp(entropy(self.variance_shares))) if self.varies else math.nan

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


def whole_numbers(frequencies: Frequencies) -> Frequencies:
    """The frequencies as a list, if they are whole numbers."""
    if frequencies is None:
        return None
    values = np.asarray(list(frequencies) if isinstance(frequencies, Set) else frequencies)
    if values.ndim != 1 or (values.size and values.dtype.kind not in "iu"):
        raise ValueError(
            f"frequencies must be a list of whole numbers, such as [14, 35], not {frequencies!r}"
        )
    return [int(k) for k in values]


def checked_tables(e: xr.DataArray) -> xr.DataArray:
    if not isinstance(e, xr.DataArray) or not set(TABLE) <= set(e.dims):
        raise ValueError(
            "expected a DataArray with dimensions 'token' and 'feature', such as "
            "store.cube(embeddings=True).token_embedding or xr.DataArray(table, dims=('token', 'feature'))"
        )
    return e


def token_tables(cube: xr.Dataset) -> xr.DataArray:
    """A cube's `token_embedding`."""
    if "token_embedding" not in cube:
        raise ValueError("this cube has no token tables; make it with store.cube(..., embeddings=True)")
    return checked_tables(cube["token_embedding"])


def finite_tables(e: xr.DataArray, cells: Cells, cyclic: bool) -> Iterator[tuple[int, TableGeometry]]:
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
                TableGeometry(
                    table, np.arange(len(table)) if phases is None else _order(phases[row], len(table))
                ),
            )


def _order(phases: Floats, tokens: int) -> Ints:
    """The tokens that lie on the cycle, in its order."""
    order = np.argsort(phases)[: np.count_nonzero(~np.isnan(phases))]
    if not np.allclose(phases[order] * len(order), np.arange(len(order))) or (order >= tokens).any():
        raise ValueError(_WHOLE_CYCLE)
    return order


def filled_cells(e: xr.DataArray) -> Cells:
    """The cells that hold a table, known from one corner of each."""
    if not e.sizes["token"] or not e.sizes["feature"]:
        return Cells.where(e.count(TABLE) > 0)
    corner = e.drop_vars(PHASE, errors="ignore").isel(token=0, feature=0, drop=True)
    check_size(corner.size)
    return Cells.where(corner.notnull())


def measure_tables(
    e: xr.DataArray, name: str, measure: Callable[[TableGeometry], float], cyclic: bool = False
) -> xr.DataArray:
    """One value for each table. A `cyclic` measure needs the tokens in Fourier order."""
    cells = filled_cells(checked_tables(e))
    values = np.full(len(cells), np.nan)
    for row, table in finite_tables(e, cells, cyclic):
        values[row] = measure(table)
    return cells.dataset({name: values})[name]
