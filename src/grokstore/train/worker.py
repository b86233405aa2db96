"""A local worker process: work comes in on standard input and progress goes out on standard output.

It ends when its input closes, so it never outlives the command by more than one slice.
"""

import contextlib
import os
import pickle
import sys


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not land among the replies
    from grokstore.train.loop import advance

    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError), replies:
        while True:
            work = pickle.load(sys.stdin.buffer)
            reply: object
            try:
                reply = advance(work)
            except Exception as error:
                reply = error
            pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()


if __name__ == "__main__":
    main()
