"""What a worker is sent, and what it sends back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from grokstore.runs import Arrays, History
from grokstore.study import Protocol, Trajectory
from grokstore.study.own_code import Sources


@dataclass(frozen=True)
class Setup:
    """How to train, as opposed to what."""

    engine: str = "auto"
    device: str = "cpu"
    sources: Sources = field(default_factory=Sources)
    graphs: bool = True  # whether a CUDA graph may be used


@dataclass(frozen=True)
class Work:
    """A slice of training."""

    trajectory: Trajectory
    copy: str
    epoch: int
    state: Arrays | None
    protocols: tuple[Protocol, ...]  # all that are still recording
    goals: tuple[Protocol, ...]  # those of them that were asked for: the slice ends when they have
    max_epochs: float
    seconds: float  # counted from the end of the slice's first update, which is made in any case
    setup: Setup
    code_sha256: str


@dataclass
class Timing:
    """Where a slice's time went. Each count is of what its seconds cover."""

    starts: int = 0  # building a run and making its first update
    start_seconds: float = 0.0
    updates: int = 0
    update_seconds: float = 0.0
    evaluations: int = 0
    evaluation_seconds: float = 0.0


@dataclass(frozen=True)
class Progress:
    """What one slice added to a trace."""

    epoch: int
    diverged: bool
    history: History
    checkpoints: dict[int, Arrays]
    provisional: int | None  # a checkpoint that is there only because it is the latest evaluation
    state: Arrays
    environment: Mapping[str, Any]
    seconds: float
    timing: Timing
    notices: tuple[str, ...]  # for the user: each fast path that failed its check
