"""The vectorised code against plain loops, on random sparse cubes."""

import itertools
import statistics
import warnings
from math import inf, isnan, nan, sqrt

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pytest import approx

from grokstore import stats

ACCURACY = st.sampled_from([nan, 0.1, 0.6, 0.95, 0.96, 1.0, 1.0])


@st.composite
def studies(draw):
    cells = st.tuples(st.sampled_from("ab"), st.integers(0, 3), st.integers(1, 2))
    runs = []
    for config, seed, depth in draw(st.lists(cells, unique=True, max_size=10)):
        start, step, count = draw(st.integers(0, 1)), draw(st.integers(1, 3)), draw(st.integers(2, 7))
        epochs = range(start, start + step * count, step)
        test, train = ({epoch: draw(ACCURACY) for epoch in epochs} for _ in range(2))
        status = draw(st.sampled_from(["complete", "complete", "stopped", "unfinished", "diverged"]))
        if status == "diverged":
            test[epochs[-1]] = train[epochs[-1]] = nan
        horizon = epochs[-1] if status == "complete" else 20
        for metric in (test, train):  # a history without its start would be refused
            for epoch in epochs[:2]:
                if isnan(metric[epoch]) and not (status == "diverged" and epoch == epochs[-1]):
                    metric[epoch] = 0.1
        labels = {"group": "g", "config": config, "seed": seed, "partition": 0, "depth": depth}
        runs.append(labels | {"test_acc": test, "train_acc": train, "status": status, "horizon": horizon})
    return runs


THRESHOLDS = st.sampled_from([0.5, 0.95])
HORIZONS = st.sampled_from([None, None, 3, 8, 20])
pytestmark = pytest.mark.filterwarnings("ignore::grokstore.stats.ExtrapolationWarning")


def seen(run, limit, metric="test_acc"):
    """The evaluations up to the limit, with divergence as one at zero."""
    points = [(epoch, value) for epoch, value in run[metric].items() if not isnan(value)]
    if run["status"] == "diverged":
        points.append((max(run[metric]), 0.0))
    return [point for point in points if point[0] <= limit]


def watched(run):
    if run["status"] == "diverged":
        return run["horizon"]
    *_, before, last = (epoch for epoch, _ in seen(run, 99))
    return run["horizon"] if run["status"] == "complete" and 2 * last - before >= run["horizon"] else last


def crossing(run, threshold, limit):
    return next((epoch for epoch, value in seen(run, limit) if value > threshold), None)


def at(result, run, *names):
    return {name: array.item() for name, array in result.sel({n: run[n] for n in names}).squeeze().items()}


def area_and_error(sample, limit):
    survival, steps = 1.0, []
    for time in sorted({time for time, event in sample if event}):
        risk, events = sum(t >= time for t, _ in sample), sample.count((time, True))
        survival *= 1 - events / risk
        steps.append((time, survival, events / (risk * (risk - events)) if risk > events else 0))
    if survival > 0 and max(time for time, _ in sample) < limit:
        return nan, nan

    def area(start):
        return sum(min([s for t, s, _ in steps if t <= epoch], default=1) for epoch in range(start, limit))

    error = sqrt(sum(weight * area(time) ** 2 for time, _, weight in steps))
    return area(0), error if steps and len(sample) > 1 else nan


def same_row(run, other):
    return (run["config"], run["depth"]) == (other["config"], other["depth"])


def mean_and_sd(values):
    return statistics.fmean(values) if values else nan, statistics.stdev(values) if len(values) > 1 else nan


@settings(phases=[Phase.generate], max_examples=120)
@given(studies(), THRESHOLDS, HORIZONS)
def test_summary(cube, runs, threshold, horizon):
    result = stats.summary(cube(runs), threshold=threshold, horizon=horizon, interval="normal")
    default = stats.summary(cube(runs), threshold=threshold, horizon=horizon)
    assert result.runs.sum() == len(runs)
    for config, depth in {(run["config"], run["depth"]) for run in runs}:
        pool = [run for run in runs if (run["config"], run["depth"]) == (config, depth)]
        limit = horizon or max(min(r["horizon"] for r in runs if same_row(r, run)) for run in runs)
        sample, ended = [], []
        for run in pool:
            time, reach = crossing(run, threshold, limit), 0 if isnan(watched(run)) else watched(run)
            sample.append((min(reach, limit), False) if time is None else (time, True))
            if reach >= limit or run["status"] in ("stopped", "diverged"):
                ended.append([value for _, value in seen(run, limit)])
        times = [time for time, event in sample if event]
        undecided = [not event and time < limit for time, event in sample]
        stopped_short = any(
            open_ and run["status"] == "stopped" for open_, run in zip(undecided, pool, strict=True)
        )
        want = {"runs": len(pool), "unfinished": len(pool) - len(ended), "undecided": sum(undecided)}
        want["crossings"] = nan if stopped_short else len(times)
        want["conditional_mean"], want["conditional_sd"] = mean_and_sd([] if any(undecided) else times)
        want["rmst"], want["rmst_se"] = (nan, nan) if stopped_short else area_and_error(sample, limit)
        if any(undecided) and want["rmst_se"] == 0:
            want["rmst_se"] = nan
        ended = [] if want["unfinished"] else ended
        want["best_mean"], want["best_sd"] = mean_and_sd([max(values) for values in ended if values])
        want["final_mean"], want["final_sd"] = mean_and_sd([values[-1] for values in ended if values])
        want["rmst_min"] = statistics.fmean(time for time, _ in sample)
        want["rmst_max"] = statistics.fmean(time if event else limit for time, event in sample)
        want["median_min"] = statistics.median(time for time, _ in sample)
        want["median_max"] = statistics.median(time if event else inf for time, event in sample)
        assert at(default, pool[0], "config", "depth")["rmst"] == approx(
            nan if any(undecided) else want["rmst"], nan_ok=True
        )
        got = at(result, pool[0], "config", "depth")
        assert {name: got[name] for name in want} == approx(want, nan_ok=True)


@settings(phases=[Phase.generate], max_examples=80)
@given(studies(), THRESHOLDS, HORIZONS)
def test_crossing_and_persistence(cube, runs, threshold, horizon):
    c = cube(runs)
    first, result = stats.first_crossing(c, threshold), stats.persistence(c, threshold, horizon=horizon)
    assert first.time.count() == sum(not isnan(watched(run)) for run in runs)
    for run in runs:
        time = crossing(run, threshold, 99)
        want = (
            {"time": watched(run), "event": watched(run) * 0} if time is None else {"time": time, "event": 1}
        )
        assert at(first, run, "config", "seed", "depth") == approx(want, nan_ok=True)

        limit = horizon or run["horizon"]
        time, points = crossing(run, threshold, limit), seen(run, limit)
        low = [e for e, value in points if time is not None and e > time and value <= threshold]
        train = [value for e, value in seen(run, limit, "train_acc") if time is not None and e > time]
        train_fell = any(value <= threshold for value in train)
        got = at(result, run, "config", "seed", "depth")
        want = dict.fromkeys(got.keys() - {"horizon", "horizon_inferred"}, nan)
        if watched(run) >= limit:
            want |= {"crossed": 0, "relapses": 0, "relapsed": 0, "immediate": int(time is not None)}
            want["persistent"] = int(bool(points) and points[-1][1] > threshold)
            want["test_only"] = (1 if train else nan) if low else 0
            if want["persistent"]:
                want["sustained_crossing"] = min(
                    e for e, _ in points if all(v > threshold for later, v in points if later >= e)
                )
        if time is not None:
            want["crossed"] = 1
        if low:
            want |= {"relapses": len(low), "relapsed": 1, "immediate": 0}
            if train_fell:
                want["test_only"] = 0
        assert {name: got[name] for name in want} == approx(want, nan_ok=True)


@settings(phases=[Phase.generate], max_examples=60)
@given(studies(), THRESHOLDS)
def test_episodes(cube, runs, threshold):
    want = []
    for run in runs:
        time = crossing(run, threshold, 99)
        later = [point for point in seen(run, 99) if time is not None and point[0] > time]
        for below, stretch in itertools.groupby(later, lambda point: point[1] <= threshold):
            epochs, values = zip(*stretch, strict=True)
            recovery = next((epoch for epoch, _ in later if epoch > epochs[-1]), -1)
            end = run["horizon"] if run["status"] == "diverged" and recovery < 0 else epochs[-1]
            if below:
                want.append([run["config"], run["seed"], run["depth"], epochs[0], end, recovery, min(values)])
    got = stats.relapse_episodes(cube(runs), threshold).to_dataframe().fillna(-1)
    assert got[["config", "seed", "depth", "start", "end", "recovery", "lowest"]].values.tolist() == sorted(
        want
    )


@settings(phases=[Phase.generate], max_examples=40)
@given(studies(), THRESHOLDS, st.sampled_from([3, 8]))
def test_paired_advantage(cube, runs, threshold, horizon):
    times = {}
    for run in runs:
        time = crossing(run, threshold, horizon)
        censored = horizon if watched(run) >= horizon else nan
        times[run["config"], run["depth"], run["seed"]] = censored if time is None else time
    c = cube(runs).reindex(config=["a", "b"])
    result = stats.paired_advantage(c, "a", "b", threshold=threshold, horizon=horizon, replicates=20)
    for depth in result.depth.values:
        seeds = {seed for _, d, seed in times if d == depth}
        differences = [times.get(("a", depth, s), nan) - times.get(("b", depth, s), nan) for s in seeds]
        known = [difference for difference in differences if not isnan(difference)]
        pairs = [seed for seed in seeds if ("a", depth, seed) in times and ("b", depth, seed) in times]
        got = at(result.drop_dims(["seed", "partition"]), {"depth": depth}, "depth")
        if "different epochs" in got["note"]:
            assert (
                not known
                or len(known) < len(pairs)
                or got["estimate_min"] <= np.mean(known) <= got["estimate_max"]
            )
        else:
            want = [
                *mean_and_sd(known if len(known) == len(pairs) else []),
                len(known),
                len(seeds) - len(known),
            ]
            assert [got[name] for name in ("estimate", "sd", "pairs", "missing_pairs")] == approx(
                want, nan_ok=True
            )


@pytest.mark.parametrize(
    "name",
    ["accuracy", "first_crossing", "fourier_timing", "grokking_delay", "kaplan_meier", "persistence", "rmst"],
)
def test_no_run_gives_no_value(cube, crosser, name):
    masked = cube([crosser(200)])
    for c in (cube([]), masked.where(masked.seed < 0), masked.isel(seed=[])):
        with warnings.catch_warnings(action="error"):
            result = getattr(c.grok, name)()
        assert all(array.isnull().all() for array in result.values() if array.dtype == float)
