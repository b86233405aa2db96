"""Random logs, checkpoints, stops, kills and restarts: every value that was accepted can be read back."""

import shutil
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

import grokstore
from grokstore.errors import StoreError
from grokstore.store.logger import writer
from grokstore.store.schema import blocks

STEPS = st.sampled_from([1, 1, 2, 0, -1, -3, -100])  # from the last epoch


class Jobs(RuleBasedStateMachine):
    """Every finite value is logged once, so it shows where it came from."""

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.store = grokstore.open(self.folder / "0.h5", "a")
        self.numbers = count(1)
        self.run = None
        self.horizon = 12
        self.owed = set()  # of (epoch, metric or "weights", value)
        self.in_memory = set()  # accepted since the last commit

    def open(self, step):
        if self.run is None:
            restart = step == -100
            logger = self.store.log_run(group="g", config="c", seed=1, horizon=self.horizon, restart=restart)
            self.run = logger.__enter__()
        return max(self.run.last_epoch + step, 0)

    def committed(self):
        self.owed |= self.in_memory
        self.in_memory = set()

    @rule(
        step=STEPS, rows=st.integers(1, 6), name=st.sampled_from(["train_loss", "gap"]), finite=st.booleans()
    )
    def log(self, step, rows, name, finite):
        first = self.open(step)
        with suppress(StoreError):
            for epoch in range(first, first + rows):
                value = next(self.numbers) if finite or epoch > first else np.inf
                self.run.log(epoch, **{name: value})
                self.in_memory.add((epoch, name, value))

    @rule(step=STEPS)
    def checkpoint(self, step):
        epoch, value = self.open(step), next(self.numbers)
        with suppress(StoreError):
            self.run.checkpoint(epoch, {"w": np.array(value)})
            self.in_memory.add((epoch, "weights", value))
            self.committed()

    @precondition(lambda self: self.run)
    @rule(how=st.sampled_from(["end", "stop", "error", "interrupt"]), later=st.booleans())
    def leave(self, how, later):
        if how == "stop":
            self.run.stop()
        error = {"error": ValueError(), "interrupt": KeyboardInterrupt()}.get(how)
        self.run.__exit__(error and type(error), error, None)
        self.run = None
        self.horizon += 20 * later
        self.committed()
        self.check()

    @precondition(lambda self: self.run)
    @rule()
    def kill(self):
        """The next job finds the file as it is now. Only what was never committed may be lost."""
        with grokstore.store.schema.session.reading(self.store.path):
            left = shutil.copy(self.store.path, self.folder / f"{next(self.numbers)}.h5")
        self.run.__exit__(None, None, None)
        self.store, self.run, self.in_memory = grokstore.open(left, "a"), None, set()
        self.check()

    @precondition(lambda self: self.owed and not self.run)
    @rule(action=st.sampled_from(["restore", "merge", "pack"]))
    def tidy(self, action):
        if action == "restore":
            for attempt in self.store.attempts().attempt_id[:1]:
                self.store.restore(attempt)
        elif action == "merge":
            other = grokstore.open(self.folder / f"{next(self.numbers)}.h5", "a")
            other.merge(self.store)
            self.store = other
        else:
            self.store.drop(damaged=True)
        self.check()

    def check(self):
        found = set()
        for key in [*self.store.runs().run_id, *self.store.attempts().attempt_id]:
            for name, column in self.store.history(key).items():
                found |= {(epoch, name, value) for epoch, value in column.dropna().items()}
            found |= set(self.store.replaced_values(key).itertuples(index=False, name=None))
            for epoch in map(int, self.store.manifest(key)["checkpoint_sha256"]):
                found.add((epoch, "weights", self.store.checkpoint(key, epoch)["w"].item()))
        assert self.owed <= found

    def teardown(self):
        if self.run:
            self.leave("end", later=False)
        assert self.store.verify() == []
        shutil.rmtree(self.folder)


def test_every_value_that_was_accepted_can_be_read_back(monkeypatch):
    for module in (blocks, writer):
        monkeypatch.setattr(module, "BLOCK_ROWS", 4)
    run_state_machine_as_test(Jobs, settings=settings(max_examples=10, stateful_step_count=25))
