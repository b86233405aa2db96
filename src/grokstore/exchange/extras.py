"""The libraries that only some formats need."""

import importlib
from typing import Any

from grokstore.errors import GrokstoreError


def library(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise GrokstoreError(f'This format needs another package: pip install "grokstore[{extra}]"') from None
