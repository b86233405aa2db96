import sys
from pathlib import Path

import grokstore
from grokstore.study import Config, Protocol, Trajectory
from grokstore.train.trajectory import loop, provenance
from grokstore.train.trajectory.trace import extended, new_trace, next_work
from grokstore.train.trajectory.work import Setup


def test_the_code_hash_covers_every_file_that_runs_in_training():
    run, goal = Trajectory(Config(modulus=7, width=8, mlp_width=8), 1, 1, 2), (Protocol(horizon=2),)
    ran = set()
    sys.setprofile(lambda frame, event, argument: ran.add(frame.f_code.co_filename))
    try:
        extended(new_trace(run), loop.advance(next_work(new_trace(run), run, goal, goal, Setup())))
    finally:
        sys.setprofile(None)
    package = Path(grokstore.__file__).parent
    ours = {path for path in map(Path, ran) if package in path.parents}
    assert {"learner.py", "loop.py", "_geometry.py"} <= {path.name for path in ours}
    assert ours <= set(provenance.hashed_files())
