"""Training logs from elsewhere: a file in, a checked history out."""

from grokstore.store.logs.history import Log, Scale, read_log
from grokstore.store.logs.table import LogError

__all__ = ["Log", "LogError", "Scale", "read_log"]
