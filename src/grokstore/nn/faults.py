"""What can go wrong on a card. A command catches these from its workers, without loading PyTorch."""

from grokstore.errors import GrokstoreError


class OutOfMemory(GrokstoreError):
    """A card had no room for a run."""


class CaptureError(Exception):
    """A CUDA graph could not be recorded.

    Some versions of PyTorch then leave their allocator in its capture state, so the process must not
    train again.
    """

    def __init__(self, cause: str, out_of_memory: bool) -> None:
        super().__init__(cause, out_of_memory)
        self.cause = cause
        self.out_of_memory = out_of_memory

    def __str__(self) -> str:
        return f"the capture of a CUDA graph failed: {self.cause}"
