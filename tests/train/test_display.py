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
    text = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", capsys.readouterr().err)
    assert re.search(r"depth/sphere-fourier +seed 1337 p42 d12 .* 20,000/50,000", text)
    assert re.search(r"\[/b\]/x+… seed 7 p43 d2 .* 20,000/50,000", text)
