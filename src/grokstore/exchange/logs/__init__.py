"""Training logs from elsewhere.

`files.py` picks a reader from `readers/`, which turns a file into sheets: its raw cells, by name and row.
`join.py` and `reshape.py` give each run one sheet, and `roles.py` finds its step and standard metrics.
`read.py` makes a checked history of that, from `steps.py`, `metrics.py`, `scales.py` and `divergence.py`.
"""

from grokstore.exchange.logs.read import Log, read_logs
from grokstore.exchange.logs.sheet import LogError, NotALog, ReadingFlags, Scale, ShapeError

__all__ = ["Log", "LogError", "NotALog", "ReadingFlags", "Scale", "ShapeError", "read_logs"]
