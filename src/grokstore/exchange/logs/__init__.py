"""Training logs from elsewhere.

A reader in `sources.py` turns a file into sheets: its raw cells, by name and row. `reshape.py` gives each run
a sheet of its own, `roles.py` maps names to roles, and `read.py` makes a checked history of that.
"""

from grokstore.exchange.logs.read import Log, read_logs
from grokstore.exchange.logs.sheet import LogError, NotALog, Reading, Scale

__all__ = ["Log", "LogError", "NotALog", "Reading", "Scale", "read_logs"]
