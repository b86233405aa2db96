"""Every row of a log is stored, and a group has one horizon."""

from pathlib import Path

import pytest

import grokstore

SWEEP = Path(__file__).parent / "more-logs" / "early-stopped-sweep.csv"


def log(*accuracies, every=100):
    return "step,val_acc\n" + "".join(f"{i * every},{value}\n" for i, value in enumerate(accuracies))


def stored(*columns):
    return grokstore.open().runs()[list(columns)].to_numpy().tolist()


@pytest.mark.parametrize("flag", ["", "--horizon 12000"])
def test_runs_that_stop_once_they_generalise_are_stopped(cli, flag):
    cli(f"import --group g {flag}", SWEEP)
    assert stored("horizon", "status") == [[12_000, "stopped"], [12_000, "stopped"], [12_000, "complete"]]
    summary = grokstore.open().cube().grok.summary().squeeze()
    assert summary.rmst.values.tolist() == [500, 12_000]
    assert summary.unfinished.values.tolist() == [0, 0]


@pytest.mark.parametrize("commands", [["1 2 3"], ["1", "2", "3"], ["3", "2", "1"]])
def test_the_order_of_imports_does_not_matter(cli, save, commands):
    save("seed1.csv", log(0.1, 0.96))
    save("seed2.csv", log(0.1, 0.2, 0.3))
    save("seed3.csv", log(0.1, 0.2, 0.3, 0.4))
    for seeds in [*commands, "1 2 3"]:
        printed = cli("import --group g --config c", *(f"seed{seed}.csv" for seed in seeds.split()))
    assert printed.count("already stored") == 3
    assert stored("horizon", "status") == [[300, "stopped"], [300, "unfinished"], [300, "complete"]]
    assert grokstore.open().verify() == []


def test_a_group_with_the_name_of_the_papers_does_not_cut_a_log(cli, save):
    cli("import --group depth --config baseline", save("a.csv", log(0.1, 0.2, 0.3, 0.99, every=30_000)))
    assert stored("horizon", "last_epoch") == [[90_000, 90_000]]
    assert grokstore.open().cube().grok.summary().crossings.item() == 1


def test_a_pilots_horizon_does_not_cut_a_later_log(cli, save):
    cli("import --group g --config pilot --horizon 100", save("a.csv", log(0.1, 0.2)))
    cli("import --group g --config real", save("b.csv", log(0.1, 0.2, 0.3, 0.99)))
    assert "already stored" in cli("import a.csv --group g --config pilot")
    assert stored("horizon", "last_epoch", "status") == [[100, 100, "complete"], [300, 300, "complete"]]


def test_losses_after_the_last_accuracy_are_stored(cli, save):
    cli("import --group g", save("a.csv", "step,val_acc,loss\n0,0.1,3\n10,0.2,2\n15,,1\n900,,0.5\n"))
    assert grokstore.open().cube().train_loss.squeeze().values.tolist() == [3, 2, 1, 0.5]
    assert stored("horizon", "status") == [[10, "complete"]]


def test_epochs_from_one_do_not_complete_a_horizon_that_they_miss(cli, save):
    cli("import --group g --horizon 4", save("a.csv", "epoch,val_acc\n1,0.1\n2,0.2\n3,0.3\n"))
    assert stored("status") == [["unfinished"]]


def test_a_stopped_log_that_grows_is_no_longer_stopped(cli, save):
    cli("import --group g --horizon 900", save("a.csv", log(0.1, 0.96)))
    cli("import --group g", save("a.csv", log(0.1, 0.96, 0.5)))
    assert stored("horizon", "status", "early_stop") == [[900, "unfinished", False]]


def test_a_pilot_that_grows_past_its_horizon_moves_it(cli, save):
    cli("import --group g --horizon 100", save("a.csv", log(0.1, 0.2)))
    cli("import --group g", save("a.csv", log(0.1, 0.2, 0.3, 0.99)))
    assert stored("horizon", "status") == [[300, "complete"]]
    assert grokstore.open().cube().grok.summary().crossings.item() == 1
