import pytest

from grokstore.study import paper
from grokstore.train.execution.display import duration
from grokstore.train.options import parse_duration
from grokstore.train.planning import cost
from grokstore.train.planning.plan import make_plan


def test_shards_split_the_trajectories_evenly_by_cost():
    cells = [cell for group in paper().groups.values() for cell in group.cells()]
    shards = [cost.shard(cells, index, 7) for index in range(1, 8)]
    assert sorted(cell.labels for shard in shards for cell in shard) == sorted(cell.labels for cell in cells)
    jobs = [make_plan(None, shard, float("inf")).jobs for shard in shards]
    assert sum(map(len, jobs)) == 790
    loads = [sum(cost.family_flops(shard).values()) for shard in shards]
    assert max(loads) / min(loads) < 1.01


def test_more_shards_than_trajectories_leave_some_empty():
    cells = paper().groups["endpoint"].cells()
    assert [len(cost.shard(cells, index, 10**9)) for index in (20, 21)] == [1, 0]


@pytest.mark.parametrize(("text", "seconds"), [("2h", 7200), ("1H 30m", 5400), ("1.5d", 129600), (90, 90)])
def test_durations_as_people_type_them(text, seconds):
    assert parse_duration(text) == seconds


def test_durations_as_people_read_them():
    assert [duration(s) for s in (0.2, 600, 7200, 8e6)] == [
        "1 second",
        "10 minutes",
        "2.0 hours",
        "3.0 months",
    ]
