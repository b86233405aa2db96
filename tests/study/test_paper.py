import csv
from importlib.resources import files

import pytest

from grokstore.study import Config, Labels, Protocol, StudyError, Trajectory, paper, select


def all_cells():
    return [cell for group in paper().groups.values() for cell in group.cells()]


def test_960_cells_need_790_trajectories():
    assert len({cell.labels.run_id for cell in all_cells()}) == 960
    assert len({cell.trajectory.id for cell in all_cells()}) == 790


def test_group_sizes_are_those_of_table_s1():
    with (files("grokstore") / "data" / "published.csv").open(encoding="utf-8") as file:
        published = {r["group"]: int(r["value"]) for r in csv.DictReader(file) if r["table"] == "S1"}
    assert {name: len(group.cells()) for name, group in paper().groups.items()} | {"": 960} == published


@pytest.mark.parametrize(
    ("one", "other"),
    [("baseline", "N0C0T0W1"), ("sphere", "N1C1T1W0"), ("scale-1", "N1C1T0W1"), ("scale-10", "N1C1T1W1")],
)
def test_labels_that_name_one_computation(one, other):
    assert paper().configs[one] == paper().configs[other]


def test_the_defaults_are_the_baseline():
    assert Config() == paper().configs["baseline"]


def test_ids_never_change():
    assert Labels("depth", "baseline", 42, 42, 1).run_id == "84b26a105b187f39"
    assert Trajectory(paper().configs["sphere-fourier"], 42, 42, 1).id == "0adec746057cbeed"


def test_evaluations_include_checkpoints_and_an_uneven_horizon():
    assert Protocol(horizon=450, checkpoints=(7,)).evaluations() == [1, 7, 200, 400, 450]
    assert paper().groups["soft"].protocol.evaluations()[0] == 200


def test_selection_crosses_the_labels():
    cells = select(paper().groups, ["depth", "depth"], config=["baseline"], depth=[2, 16], seed=[])
    assert len(cells) == 20
    assert {cell.labels.depth for cell in cells} == {2, 16}


@pytest.mark.parametrize(
    ("names", "wanted", "message"),
    [
        (["Dept"], {}, "Did you mean 'depth'. Choose from: ablation"),
        (["depth"], {"config": ["baseline", "spere-fourier"]}, "Did you mean 'sphere-fourier'"),
        (["depth"], {"depth": [13]}, "has depth 13. Choose from: 1, 2, .*, 12, 16"),
        (["ablation", "depth"], {"config": ["sphere", "baseline"], "depth": [2]}, "config 'sphere'"),
    ],
)
def test_a_value_that_selects_nothing_is_refused(names, wanted, message):
    with pytest.raises(StudyError, match=message):
        select(paper().groups, names, **wanted)
