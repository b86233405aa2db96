"""The picture of an intervention, on the shipped runs of when-decay.toml."""

import csv
import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

import grokstore
from grokstore.cli import app
from grokstore.report import figures

ARMS = [f"decay-on,branch_epoch={epoch}" for epoch in (100, 400, 1600)]


def drawn(cube, **options):
    ax = figures.branches(cube, Figure().subplots(), **options)
    lines = {"parent": [], "arm": []}
    for collection in ax.collections:
        lines[collection.get_gid()] += collection.get_segments()
    return ax, lines


def test_each_arm_starts_on_its_parents_curve_at_its_branch():
    cube = grokstore.example("field").cube(group="decay-on")
    ax, lines = drawn(cube, metric="weight_norm")
    assert [line[-1, 0] for line in lines["parent"]] == [3000] * 6
    assert [line[0, 0] for line in lines["arm"]] == [100] * 6 + [400] * 6 + [1600] * 6
    for number, arm in enumerate(lines["arm"]):
        assert arm[0].tolist() in lines["parent"][number % 6].tolist()
    own = cube.weight_norm.sel(config=ARMS[1], seed=1, epoch=slice(400, None)).squeeze().dropna("epoch")
    np.testing.assert_array_equal(lines["arm"][6], np.column_stack([own.epoch, own]))
    assert ax.get_legend().get_texts()[0].get_text().startswith("no-decay")


def test_without_the_parents_runs_it_is_drawn_as_far_as_an_arm_shares_it():
    ax, lines = drawn(grokstore.example("field").cube(config=ARMS[:2]))
    assert [line[-1, 0] for line in lines["parent"]] == [400] * 6
    assert ax.get_legend().get_texts()[0].get_text() == "their parent"


@pytest.mark.parametrize(
    ("selection", "message"),
    [({"config": "no-decay"}, "no run is a branch"), ({"group": ["decay-on", "decay-off"]}, "select one")],
)
def test_a_cube_without_just_one_parents_arms_is_refused(selection, message):
    with pytest.raises(ValueError, match=message):
        drawn(grokstore.example("field").cube(**selection))


def test_a_report_draws_the_branches_and_the_crossing_against_their_epoch(tmp_path):
    names = ["branches-decay-on", "scaling-branch-epoch-decay-on"]
    flags = ["--group", "decay-on", "--only", "branches", "--only", "scaling"]
    result = CliRunner().invoke(app, ["report", "figures", "--example", "field", "--out", tmp_path, *flags])
    assert result.exit_code == 0, result.output
    assert sorted(path.stem for path in tmp_path.glob("*.png")) == names


def test_a_table_says_which_crossings_are_the_parents():
    flags = ["--example", "field", "--table", "decay-off", "--format", "csv"]
    result = CliRunner().invoke(app, ["report", "tables", *flags])
    notes = {row["config"]: row["note"] for row in csv.DictReader(io.StringIO(result.stdout))}
    parent = grokstore.example("field").cube(group="decay-off", config="decay").test_acc.squeeze()
    crossed = [int((parent.sel(epoch=slice(epoch)) > 0.95).any("epoch").sum()) for epoch in (200, 400, 600)]
    assert crossed == [0, 1, 6]
    assert notes["decay"] == notes["decay-off,branch_epoch=200"] == ""
    assert notes["decay-off,branch_epoch=400"].startswith("1 of 6 runs crossed before their branch")
    assert notes["decay-off,branch_epoch=600"].startswith("6 of 6 runs crossed before their branch")
