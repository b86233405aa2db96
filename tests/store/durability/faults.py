"""Injects faults into real stores, and counts the runs lost: python tests/store/durability/faults.py

The tests run the same campaigns at a smaller size.
"""

import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import h5py
import numpy as np

import grokstore
from grokstore.errors import StoreError
from grokstore.runs import METRICS, History, Run
from grokstore.store.disk import journal, superblock
from grokstore.store.schema import session
from grokstore.study import Labels, Status

SECTOR = 512
FIRST_RUNS = 3


def make_run(seed: int, evaluations: int = 3) -> Run:
    epochs = np.arange(1, evaluations + 1) * 200
    names = (*METRICS, "gap") if seed >= FIRST_RUNS else METRICS
    values = np.random.default_rng(seed).random((evaluations, len(names)))
    weights = np.random.default_rng([seed, evaluations]).standard_normal((60, 32), np.float32)
    history, checkpoints = History(epochs, values, names), {int(epochs[-1]): {"token.weight": weights}}
    labels = Labels("faults", "c", seed, 0, 1)
    return Run(labels, f"{seed:016x}", {}, {"horizon": 50_000}, Status.UNFINISHED, history, checkpoints)


def add(path: Path, *runs: Run) -> None:
    store = grokstore.open(path, "a")
    with store.transaction():
        for run in runs:
            store.records.put_run(run)


def new_store(path: Path) -> bytes:
    path.unlink(missing_ok=True)
    add(path, *map(make_run, range(FIRST_RUNS)))
    return path.read_bytes()


COMMITS: dict[str, Callable[[Path], None]] = {
    "add": lambda path: add(path, make_run(10)),
    "extend": lambda path: add(path, make_run(1, evaluations=40)),
    "several": lambda path: add(path, make_run(0, evaluations=9), *map(make_run, range(10, 13))),
}


def contents(path: Path) -> dict[int, int]:
    """The number of evaluations of each seed whose history and weights are exactly those that were added."""
    store, found = grokstore.open(path), {}
    with session.reading(store.path):
        if damage := store.verify():
            raise StoreError(str(damage[0]))
        for run_id, info in store.records.index().items():
            run = store.records.get_run(run_id)
            made = make_run(info.labels.seed, len(run.history.epochs))
            weights, expected = (each.checkpoints[info.last_epoch]["token.weight"] for each in (run, made))
            if np.array_equal(run.history.values, made.history.values) and np.array_equal(weights, expected):
                found[info.labels.seed] = len(run.history.epochs)
    return found


def has_tail(path: Path) -> bool:
    data = path.read_bytes()
    return superblock.committed_size(path, data[: superblock.HEAD], len(data)) < len(data)


@dataclass
class Tally:
    tried: int = 0
    lost: int = 0  # runs that had been committed
    failures: list[str] = field(default_factory=list)  # lost runs, half commits, or a store that stays shut

    def check(self, fault: str, path: Path, *allowed: dict[int, int], write: bool = True) -> None:
        """The store is in one of the allowed states, of which the first is owed, and takes the next run."""
        self.tried += 1
        found: dict[int, int] = {}
        try:
            found = contents(path)
            if found not in allowed:
                raise AssertionError(f"found {found}")
            if write:
                add(path, make_run(999_999))
                if has_tail(path) or contents(path) != found | {999_999: 3}:
                    raise AssertionError("the next commit did not clean up")
                h5py.File(path).close()
        except Exception as error:
            self.lost += sum(found.get(seed, 0) < length for seed, length in allowed[0].items())
            self.failures.append(f"{fault}: {error!r}")


class Call(NamedTuple):
    kind: str  # write, truncate or sync
    offset: int = 0
    data: bytes = b""


@contextmanager
def intercepted(before: Callable[[Call], None]) -> Iterator[None]:
    """Call `before` ahead of every system call by which a commit changes a file."""
    calls = [
        (os, "pwrite", lambda fd, data, offset: Call("write", offset, bytes(data))),
        (os, "ftruncate", lambda fd, size: Call("truncate", size)),
        (journal, "sync", lambda fd: Call("sync")),
    ]
    with ExitStack() as stack:
        for module, name, describe in calls:

            def spy(*args, real=getattr(module, name), describe=describe):  # noqa: B008
                before(describe(*args))
                return real(*args)

            stack.enter_context(mock.patch.object(module, name, spy))
        yield


def record(path: Path, commit: Callable[[Path], None]) -> list[Call]:
    start, calls = path.read_bytes(), []
    with intercepted(calls.append):
        commit(path)
    if applied(start, calls) != path.read_bytes():
        raise AssertionError("the recording missed a write")
    return calls


def applied(start: bytes, calls: list[Call]) -> bytes:
    disk = bytearray(start)
    for call in calls:
        disk += b"\xa5" * (call.offset - len(disk))  # a gap holds rubbish, not zeros
        if call.kind == "truncate":
            del disk[call.offset :]
        elif call.kind == "write":
            disk[call.offset : call.offset + len(call.data)] = call.data
    return bytes(disk)


def sectors(call: Call) -> list[Call]:
    if call.kind != "write":
        return [call]
    end = call.offset + len(call.data)
    cuts = [call.offset, *range(call.offset - call.offset % SECTOR + SECTOR, end, SECTOR), end]
    pairs = pairwise(cuts)
    return [Call("write", lo, call.data[lo - call.offset : hi - call.offset]) for lo, hi in pairs]


State = tuple[str, list[Call], bool]
"""What happened, the calls that reached the disk, and whether the commit had returned."""


def killed(calls: list[Call]) -> Iterator[State]:
    """The process dies before each call, and halfway through each write."""
    for i, call in enumerate(calls):
        yield f"before call {i}", calls[:i], False
        if call.kind == "write":
            yield (
                f"within call {i}",
                [*calls[:i], call._replace(data=call.data[: len(call.data) // 2])],
                False,
            )
    yield "after the last call", calls, True


def unplugged(calls: list[Call], samples: int) -> Iterator[State]:
    """The power fails: of what was written since the last sync, any sectors may be missing."""
    rng = random.Random(0)
    syncs = [i for i, call in enumerate(calls) if call.kind == "sync"]
    for start, stop in zip([-1, *syncs], [*syncs, len(calls)], strict=True):
        safe, pending, returned = calls[: start + 1], calls[start + 1 : stop], stop == len(calls)
        yield f"all dropped after call {start}", safe, returned
        for i in reversed(range(len(pending))):
            yield f"call {start + 1 + i} dropped", safe + pending[:i] + pending[i + 1 :], returned
            yield f"only call {start + 1 + i} kept", [*safe, pending[i]], returned
        pieces = [piece for call in pending for piece in sectors(call)]
        for sample in range(samples if len(pieces) > 1 else 0):
            share = rng.choice([0.1, 0.5, 0.9, 0.99])
            yield (
                f"torn {sample} after call {start}",
                safe + [p for p in pieces if rng.random() < share],
                returned,
            )


def replay(
    tally: Tally,
    path: Path,
    commit: Callable[[Path], None],
    states: Callable[[list[Call]], Iterator[State]],
    *,
    start: bytes | None = None,
    stop_early: bool = False,
    write_every: int = 1,
) -> None:
    start = start or new_store(path)
    path.write_bytes(start)
    before, calls = contents(path), record(path, commit)
    after, seen = contents(path), set()
    for fault, kept, returned in states(calls):
        disk = applied(start, kept)
        if (key := (hash(disk), returned)) not in seen:
            seen.add(key)
            path.write_bytes(disk)
            allowed = [after] if returned else [before, after]
            tally.check(fault, path, *allowed, write=len(seen) % write_every == 0)
        if stop_early and tally.failures:
            return


def older_format(path: Path, version: int) -> bytes:
    """A store as this format left it, so that the next commit upgrades it."""
    new_store(path)
    with h5py.File(path, "r+") as file:
        file.attrs.modify(session.MARK, np.int64(version))
        for table, since in session.TABLES.items():
            if since > version:
                del file[table]
            elif version == 1:
                del file[table]["named"], file[table]["named_row"]
    return path.read_bytes()


def upgrade(tally: Tally, path: Path, version: int, samples: int, write_every: int = 1) -> None:
    for states in (killed, lambda calls: unplugged(calls, samples)):
        start = older_format(path, version)
        replay(tally, path, COMMITS["add"], states, start=start, write_every=write_every)


def interrupted_store(path: Path) -> bytes:
    """A store whose writer died with every page overwritten, and the journal still there."""
    start = new_store(path)
    calls = record(path, COMMITS["several"])
    return applied(start, calls[: max(i for i, call in enumerate(calls) if call.kind == "truncate")])


def without_journal(calls: list[Call]) -> list[Call]:
    return [call for call in calls if b"grokundo" not in call.data]


def without_sync(number: int) -> Callable[[list[Call]], list[Call]]:
    def remove(calls: list[Call]) -> list[Call]:
        at = [i for i, call in enumerate(calls) if call.kind == "sync"][number]
        return calls[:at] + calls[at + 1 :]

    return remove


SABOTAGE = {"the journal": without_journal, **{f"fsync {i + 1} of 3": without_sync(i) for i in range(3)}}


def sabotaged(tally: Tally, path: Path, part: str, *, stop_early: bool = False) -> None:
    def states(calls: list[Call]) -> Iterator[State]:
        return reversed(list(unplugged(SABOTAGE[part](calls), 0)))

    replay(tally, path, COMMITS["add"], states, stop_early=stop_early, write_every=sys.maxsize)


def full_disk(tally: Tally, path: Path, limits: int) -> None:
    """Commit under file size limits, from below the store's size to a byte short of enough."""
    start = new_store(path)
    before = contents(path)
    needed = max(call.offset + len(call.data) for call in record(path, COMMITS["several"]))
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    for limit in np.linspace(len(start) - 4096, needed - 1, limits).astype(int).tolist():
        path.write_bytes(start)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, usual[1]))
        try:
            COMMITS["several"](path)
            message = "no error"
        except StoreError as error:
            message = str(error)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        if "disk is full" not in message or path.read_bytes() != start:
            tally.failures.append(f"limit {limit}: {message}; {path.stat().st_size} bytes")
        tally.check(f"limit {limit}", path, before)


def at_each_call(tally: Tally, path: Path, fault: Callable[[], None], raises: type[BaseException]) -> None:
    """Run `fault` ahead of each system call of a commit in turn."""
    start = new_store(path)
    before, calls = contents(path), record(path, COMMITS["add"])
    after = contents(path)
    kinds: list[str] = []

    def before_call(call: Call) -> None:
        kinds.append(call.kind)
        if len(kinds) == number + 1:
            fault()

    for number in range(len(calls)):
        path.write_bytes(start)
        kinds.clear()
        try:
            with intercepted(before_call):
                COMMITS["add"](path)
            tally.failures.append(f"call {number}: the fault was swallowed")
        except raises:
            # A signal waits for the commit. An error undoes it, unless only the last sync failed.
            # That sync is known by the cut before it: old h5py stores times, so the writes vary in number.
            committed = raises is KeyboardInterrupt or kinds[number - 1 : number + 1] == ["truncate", "sync"]
            if not committed and path.read_bytes() != start:
                tally.failures.append(f"call {number}: the file changed")
            tally.check(f"call {number}", path, after if committed else before)


def interrupts(tally: Tally, path: Path) -> None:
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        at_each_call(tally, path, lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt)
    finally:
        signal.signal(signal.SIGINT, usual)


def io_errors(tally: Tally, path: Path) -> None:
    def fail() -> None:
        raise OSError(5, "Input/output error")

    at_each_call(tally, path, fail, StoreError)


def writer(path: Path, first: int, runs: int) -> subprocess.Popen[str]:
    """Another process, which adds runs one by one and prints each seed once it is committed."""
    command = [sys.executable, __file__, str(path), str(first), str(runs)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def kills(tally: Tally, path: Path, number: signal.Signals, times: int) -> None:
    rng = random.Random(0)
    for _ in range(times):
        new_store(path)
        with writer(path, FIRST_RUNS, 10_000) as process:
            told = list(islice(process.stdout, 1))
            began = time.monotonic()
            told += islice(process.stdout, 1)
            time.sleep(rng.uniform(0, 2 * (time.monotonic() - began)))
            process.send_signal(number)
            told += process.stdout
        owed = dict.fromkeys(range(FIRST_RUNS + len(told)), 3)
        if process.returncode != -number or (number != signal.SIGKILL and has_tail(path)):
            tally.failures.append(f"{number.name}: exit status {process.returncode}, or a commit left open")
        tally.check(number.name, path, owed, owed | {len(owed): 3})


def crowd(tally: Tally, path: Path, writers: int, runs: int) -> None:
    """Writers race to create one store and fill it, while this process checks it again and again."""
    path.unlink(missing_ok=True)
    seen: dict[int, int] = {}
    with ExitStack() as stack:
        processes = [stack.enter_context(writer(path, i * runs, runs)) for i in range(writers)]
        while any(process.poll() is None for process in processes):
            time.sleep(0.02)
            if path.exists():
                earlier, seen = seen, contents(path)
                if not earlier.items() <= seen.items():
                    tally.failures.append("a reader saw a run vanish")
    tally.check("writers", path, dict.fromkeys(range(writers * runs), 3))
    tally.tried += writers * runs - 1


def main() -> int:
    def each_commit(states):
        return lambda tally, path: [replay(tally, path, commit, states) for commit in COMMITS.values()]

    def in_recovery(tally, path):
        for states in (killed, lambda calls: unplugged(calls, 10)):
            replay(tally, path, COMMITS["add"], states, start=interrupted_store(path))

    campaigns = {
        "Crash before or within each write": each_commit(killed),
        "Power cut, with dropped and torn writes": each_commit(lambda calls: unplugged(calls, 50)),
        "Second crash during recovery": in_recovery,
        "Crash or power cut in the upgrade from format 1": lambda tally, path: upgrade(tally, path, 1, 50),
        "Crash or power cut in the upgrade from format 2": lambda tally, path: upgrade(tally, path, 2, 50),
        "Full disk (RLIMIT_FSIZE)": lambda tally, path: full_disk(tally, path, 100),
        "I/O error at each call": io_errors,
        "SIGINT at each call": interrupts,
        "SIGKILL of a real writer": lambda tally, path: kills(tally, path, signal.SIGKILL, 60),
        "SIGTERM of a real writer": lambda tally, path: kills(tally, path, signal.SIGTERM, 15),
        "Commits of 4 writers beside a reader": lambda tally, path: crowd(tally, path, 4, 25),
    }
    controls = {f"Control: without {p}": lambda tally, path, p=p: sabotaged(tally, path, p) for p in SABOTAGE}
    print("| Fault | Tried | Runs lost | Bad outcomes |\n|---|--:|--:|--:|")
    wrong = False
    with tempfile.TemporaryDirectory() as folder:
        for name, campaign in (campaigns | controls).items():
            tally = Tally()
            campaign(tally, Path(folder, "runs.h5"))
            print(f"| {name} | {tally.tried:,} | {tally.lost:,} | {len(tally.failures):,} |", flush=True)
            if bool(tally.failures) != (name in controls):
                wrong = True
                print(*tally.failures[:5] or ["The control did not fail."], sep="\n", file=sys.stderr)
    return int(wrong)


def write(path: str, first: str, runs: str) -> None:
    for seed in range(int(first), int(first) + int(runs)):
        add(Path(path), make_run(seed))
        print(seed, flush=True)


if __name__ == "__main__":
    sys.exit(write(*sys.argv[1:]) if sys.argv[1:] else main())
