"""Training logs from elsewhere: a file in, a checked history out."""

from grokstore.exchange.logs.parse import LogError
from grokstore.exchange.logs.read import Log, Scale, read_log

__all__ = ["Log", "LogError", "Scale", "read_log"]
