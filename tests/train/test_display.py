import re
from dataclasses import replace

from grokstore.study import Config, Labels, Trajectory
from grokstore.train.execution.display import Display
from grokstore.train.trajectory.trace import new_trace


def test_bars_of_80_columns_tell_the_runs_apart(monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)
    with Display(quiet=False) as display:
        for labels in Labels("depth", "sphere-fourier", 1337, 42, 12), Labels("[/b]", "x" * 200, 7, 43, 2):
            trace = replace(new_trace(Trajectory(Config(), *labels[2:])), epoch=20_000)
            display.start(trace, labels, 50_000)
        display.time_left(720, 5_400)
    text = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", capsys.readouterr().err)
    assert re.search(r"depth/sphere-fourier +seed 1337 p42 d12 .* 20,000/50,000", text)
    assert re.search(r"\[/b\]/x+… seed 7 p43 d2 .* 20,000/50,000", text)
    assert re.search(r"All runs +12 minutes left .* max 1.5 hours", text)


def test_the_longest_time_left_is_said_where_it_differs(capsys):
    Display(quiet=False).time_left(720, 5_400)
    Display(quiet=False).time_left(720, 721)
    assert capsys.readouterr().err.splitlines() == [
        "About 12 minutes left, at the speed so far, or 1.5 hours if no run stops early.",
        "About 12 minutes left, at the speed so far.",
    ]
