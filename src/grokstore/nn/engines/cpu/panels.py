"""A product's second factor is held as (panel, row, column of the panel), and read from start to end."""

from grokstore.nn.engines.cpu.compiling import kernel
from grokstore.nn.engines.cpu.vectors import SQUARE, Array, load, store, transpose_square

PANEL = 64  # columns


def panel_count(columns: int) -> int:
    return -(-columns // PANEL)


@kernel(inline=False)
def _copy(source: Array, target: Array, transposed: bool) -> None:
    """Fill target from the top left corner of source, or of its transpose. Rows are contiguous."""
    rows, columns = target.shape
    whole_rows = rows - rows % SQUARE
    whole_columns = columns - columns % SQUARE
    for top in range(0, whole_rows, SQUARE):
        for left in range(0, whole_columns, SQUARE):
            if transposed:
                transpose_square(source, left, top, target, top, left)
            else:
                for r in range(top, top + SQUARE):
                    store(target, r, left, load(source, r, left, SQUARE))
    for r in range(rows):
        for j in range(whole_columns if r < whole_rows else 0, columns):
            target[r, j] = source[j, r] if transposed else source[r, j]


@kernel(inline=False)
def to_panels(matrix: Array, transposed: bool, panels: Array) -> None:
    """Copy a matrix or its transpose into panels, and leave their padding as it is."""
    for panel in range(len(panels)):
        low = panel * PANEL
        part = matrix[low : low + PANEL, 0:] if transposed else matrix[0:, low : low + PANEL]
        _copy(part, panels[panel, :, : part.shape[0 if transposed else 1]], transposed)


@kernel(inline=False)
def from_panels(panels: Array, transposed: bool, matrix: Array) -> None:
    """The reverse of `to_panels`."""
    for panel in range(len(panels)):
        low = panel * PANEL
        part = matrix[low : low + PANEL, 0:] if transposed else matrix[0:, low : low + PANEL]
        _copy(panels[panel, :, 0:], part, transposed)
