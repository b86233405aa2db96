"""A local worker process. Its arguments are connections, and a thread answers the work that comes in on each.

It ends when they close, so it never outlives the command by more than one slice.
"""

import contextlib
import sys
import threading
from multiprocessing.connection import Connection

from grokstore.train.loop import advance


def serve(descriptor: int) -> None:
    with contextlib.suppress(EOFError, OSError), Connection(descriptor) as connection:
        while True:
            work = connection.recv()
            reply: object
            try:
                reply = advance(work)
            except Exception as error:
                reply = error
            connection.send(reply)


def main() -> None:
    first, *others = map(int, sys.argv[1:])
    for descriptor in others:
        threading.Thread(target=serve, args=[descriptor]).start()
    serve(first)


if __name__ == "__main__":
    main()
