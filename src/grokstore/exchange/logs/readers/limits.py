"""How large a log may be. A compressed file is held to this by its header, before it is unpacked."""

from pathlib import Path

from grokstore.exchange.logs.sheet import LogError, shown

MAX_BYTES = 100_000_000
MAX_CELLS = 5_000_000  # read from one Parquet or NumPy file


def read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        size = path.stat().st_size or MAX_BYTES  # a pipe has no size
        data = file.read(min(size, MAX_BYTES) + 1)
    if len(data) > MAX_BYTES:
        raise LogError(f"a log may have at most {MAX_BYTES // 10**6} MB. Keep only its evaluations")
    return data


class Budget:
    """The cells and bytes that may still be unpacked from one file."""

    def __init__(self) -> None:
        self._cells = MAX_CELLS
        self._bytes = MAX_BYTES

    def spend(self, name: str, cells: int, size: int) -> None:
        """Count a column, or refuse the file. Its other columns may be metrics too, so none is dropped."""
        self._cells -= cells
        self._bytes -= size
        if self._cells < 0 or self._bytes < 0:
            raise LogError(
                f"unpacked, a log may have at most {MAX_CELLS:,} values and {MAX_BYTES // 10**6} MB, and "
                f"column {shown(name)}, with {cells:,} values, takes it past that. Keep only its "
                "evaluations, or leave a column out with --column NAME="
            )
