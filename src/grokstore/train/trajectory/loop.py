"""One run's loop, as a pure function that advances it by a slice of time."""

import contextlib
import math
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import replace

from grokstore.errors import GrokstoreError
from grokstore.nn import devices
from grokstore.nn.faults import OutOfMemory
from grokstore.nn.learner import Learner
from grokstore.runs import History
from grokstore.study import own_code
from grokstore.train.trajectory import provenance
from grokstore.train.trajectory.recorder import Recorder
from grokstore.train.trajectory.work import Progress, Timing, Work

STRIDE_SECONDS = 0.25  # between looks at the clock

_last = threading.local()  # the learner of this thread's previous slice, to save rebuilding it
_loaded_engines: set[str] = set()  # in this process. A first use waits for kernels, so is not timed


def advance(work: Work) -> Progress:
    """Make at least one update, and go on until the time is up or the requested runs have ended."""
    if work.code_sha256 != provenance.CODE_SHA256:
        raise GrokstoreError(
            f"a worker on {socket.gethostname()} has other grokstore code ({provenance.CODE_SHA256[:12]}, "
            f"and this command has {work.code_sha256[:12]}). Install the same version everywhere."
        )
    started = time.monotonic()
    own_code.adopt(work.setup.sources)
    device = devices.parse_devices(work.setup.device)[0]  # a cluster's worker is told just "cuda"
    with _naming_a_full_card(device), contextlib.ExitStack() as finish:
        kept = _kept_learner(work)
        learner = kept or Learner(
            work.trajectory, work.setup.engine, device, work.state, graphs=work.setup.graphs
        )
        finish.callback(learner.close)
        recorder = Recorder(learner, work)
        timing = _train(learner, recorder, work, built_at=None if kept else started)
        environment = provenance.environment(learner.engine, learner.route, device)
        if work.setup.sources.hashes:
            environment["modules"] = dict(work.setup.sources.hashes)
        progress = Progress(
            epoch=learner.epoch,
            diverged=learner.diverged(),
            history=History.of(recorder.rows),
            checkpoints=recorder.checkpoints,
            provisional=recorder.provisional,
            state=learner.state(),
            environment=environment,
            seconds=time.monotonic() - started,
            timing=timing,
            notices=tuple(learner.notices),
        )
        if not (learner.diverged() or recorder.goals_ended or learner.epoch == learner.last_epoch):
            finish.pop_all()
            _last.learner = _key(replace(work, epoch=learner.epoch)), learner
        return progress


def _train(learner: Learner, recorder: Recorder, work: Work, built_at: float | None) -> Timing:
    """Alternate updates and evaluations until the slice ends. `built_at` is when a new learner was begun."""
    timing = Timing()
    is_loaded = learner.engine in _loaded_engines
    _loaded_engines.add(learner.engine)
    deadline = math.inf
    stride_seconds = 0.0  # so that the first stride is one update
    while True:
        evaluation = recorder.next_evaluation()
        before = learner.epoch
        stride_at = time.monotonic()
        learner.step(int(min(work.max_epochs, evaluation)) - before, stride_seconds)
        stepped_at = time.monotonic()
        if built_at is None or before > work.epoch:
            timing.updates += learner.epoch - before
            timing.update_seconds += stepped_at - stride_at
        elif is_loaded:
            timing.starts = 1
            timing.start_seconds = stepped_at - built_at

        if learner.diverged():
            recorder.keep_weights()
            return timing
        if learner.epoch == evaluation:
            recorder.evaluate()
            if is_loaded or len(recorder.rows) > 1:
                timing.evaluations += 1
                timing.evaluation_seconds += time.monotonic() - stepped_at

        now = time.monotonic()
        deadline = min(deadline, now + work.seconds)
        if (
            recorder.goals_ended
            or learner.epoch >= min(work.max_epochs, learner.last_epoch)
            or now >= deadline
        ):
            return timing
        stride_seconds = min(STRIDE_SECONDS, deadline - now)


@contextlib.contextmanager
def _naming_a_full_card(device: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if device != "cpu" and devices.out_of_memory(error):
            raise OutOfMemory(f"{device} is out of memory") from None
        raise


def _key(work: Work) -> tuple[object, ...]:
    return work.copy, work.epoch, work.setup.engine, work.setup.device


def _kept_learner(work: Work) -> Learner | None:
    """The learner of this thread's previous slice, if this slice continues that one."""
    key, learner = vars(_last).pop("learner", (None, None))
    if isinstance(learner, Learner):
        if key == _key(work):
            return learner
        learner.close()
    return None
