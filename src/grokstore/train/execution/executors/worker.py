"""A local worker process. Its arguments are connections, and a thread calls the functions sent on each.

It ends when they close, so it never outlives the command by more than one slice.
"""

import contextlib
import gc
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection


def _reply(task: Callable[[], object]) -> object:
    try:
        return task()
    except Exception as error:
        return error.with_traceback(None)  # whose frames would keep a run's memory


def serve(descriptor: int) -> None:
    with contextlib.suppress(EOFError, OSError), Connection(descriptor) as connection:
        while True:
            connection.send(_reply(connection.recv()))  # in one statement, so that neither state is kept


def main() -> None:
    gc.disable()
    import grokstore.train.trajectory.loop  # noqa: F401 (before the threads, which would all import it at once)

    gc.freeze()  # PyTorch's million objects stay for good, so no collection need go through them
    gc.enable()
    sys.setswitchinterval(0.0005)  # a run that has kernels to launch must not wait 5 ms for the GIL
    first, *others = map(int, sys.argv[1:])
    for descriptor in others:
        threading.Thread(target=serve, args=[descriptor]).start()
    serve(first)


if __name__ == "__main__":
    main()
