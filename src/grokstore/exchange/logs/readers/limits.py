"""How large a log may be. A compressed file is held to this by its header, before it is unpacked."""

from pathlib import Path

from grokstore.exchange.logs.sheet import LogError, shown

MAX_BYTES = 100_000_000
MAX_CELLS = 5_000_000  # read from one Parquet or NumPy file
FREE_CELLS = 1_000_000  # past these, a file needs a byte for each


def read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        size = path.stat().st_size or MAX_BYTES  # a pipe has no size
        data = file.read(min(size, MAX_BYTES) + 1)
    if len(data) > MAX_BYTES:
        raise LogError(f"a log may have at most {MAX_BYTES // 10**6} MB. Keep only its evaluations")
    return data


class Budget:
    """The cells and bytes that may still be unpacked from one file."""

    def __init__(self, file_size: int) -> None:
        self._most_cells = min(MAX_CELLS, max(FREE_CELLS, file_size))
        self._cells = 0
        self._bytes = 0

    def spend(self, name: str, cells: int, size: int) -> None:
        """Count a column, or refuse the file. Its other columns may be metrics too, so none is dropped."""
        self._cells += cells
        self._bytes += size
        if self._cells > self._most_cells or self._bytes > MAX_BYTES:
            raise LogError(
                f"a file of this size may unpack to at most {self._most_cells:,} values and "
                f"{MAX_BYTES // 10**6} MB, and column {shown(name)}, with {cells:,} values, takes it past "
                "that. Keep only its evaluations, or leave a column out with --column NAME="
            )
