"""What each figure draws, read back from its artists."""

import io
import subprocess
import sys
from itertools import combinations

import matplotlib
import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import grokstore
from grokstore import stats
from grokstore.paper.figures import colours as paper_colours
from grokstore.report import figures
from grokstore.report.figures._colours import config_colours
from grokstore.report.figures._marks import CENSORED, CROSSED, DIVERGED, LATE, NEVER
from grokstore.report.plots import file_stem
from grokstore.study import paper

ODD = "=1+1 <i>x</i> [/b] 5%_$"


def draw(function, cube, **options):
    figure = Figure()
    FigureCanvasAgg(figure)
    ax = figure.add_subplot()
    assert function(cube, ax, **options) is ax
    return ax


def points(ax, gid):
    return [tuple(point) for line in ax.lines if line.get_gid() == gid for point in line.get_xydata()]


def along(ax, gid, axis=0):
    return sorted(point[axis] for point in points(ax, gid))


def segments(ax, gid):
    return [line for each in ax.collections if each.get_gid() == gid for line in each.get_segments()]


def legend(ax):
    """The entries, each on one line."""
    return [text.get_text().replace("\n", ", ") for text in ax.get_legend().get_texts()]


def texts(ax):
    return [text.get_text() for text in ax.texts]


def add(store, accuracies, *, config="c", seed=0, group="g", horizon=1000, partition=0, depth=1, **more):
    frame = {"epoch": 100 * np.arange(1, len(accuracies) + 1), "test_acc": accuracies}
    labels = {"group": group, "config": config, "seed": seed, "partition": partition, "depth": depth}
    store.add_history(frame, horizon=horizon, **labels, **more)


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    """One run crosses at 300 and relapses twice, one is unfinished at 400, one fails, and one diverges."""
    store = grokstore.open(tmp_path_factory.mktemp("four") / "runs.h5", "a")
    add(store, [0.1, 0.95, 0.96, 1, 0.5, 0.95, 1, 1, 0.7, 1], seed=0)
    add(store, [0.1, 0.1, 0.2, 0.3], seed=1)
    add(store, [0.1] * 10, seed=2)
    add(store, [0.1, 0.2, 0.2], seed=3, status="diverged")
    return store.cube()


def test_learning_curves_end_where_each_run_was_last_watched(four):
    ax = draw(figures.learning_curves, four, planned=10)
    assert [line[-1].tolist() for line in segments(ax, "test_acc")] == [
        [1000, 1],
        [400, 0.3],
        [1000, 0.1],
        [300, 0.2],
    ]
    assert points(ax, CROSSED) == [(300, 0.96)]
    assert points(ax, CENSORED) == [(400, 0.3), (1000, 0.1)]
    assert points(ax, DIVERGED) == [(300, 0.2)]
    assert legend(ax)[0] == "c, 1/4 crossed, 4 of 10 runs, 1 unfinished, 1 diverged"
    assert "train accuracy" not in legend(ax)


def test_another_threshold_moves_the_crossing_and_the_line(four):
    ax = draw(figures.learning_curves, four, threshold=0.9)
    assert points(ax, CROSSED) == [(200, 0.95)]
    assert "90% threshold" in legend(ax)


def test_kaplan_meier_censors_each_run_where_it_was_watched_to(four):
    ax = draw(figures.kaplan_meier, four)
    assert points(ax, "survival") == [(0, 1), (0, 1), (300, 0.75), (400, 0.75), (1000, 0.75)]
    assert points(ax, CENSORED) == [(400, 0.75), (1000, 0.75)]
    assert points(ax, NEVER) == [(1000, 0.75)]
    assert "95% pointwise band" in legend(ax)


def test_no_band_is_drawn_for_one_run_or_where_partitions_cross_seeds(four, full_store):
    for cube in (four.sel(seed=0), full_store.cube(group="partitions", depth=2)):
        assert "95% pointwise band" not in legend(draw(figures.kaplan_meier, cube))


def test_relapses_are_marked_and_unknowns_are_not_counted_as_no(four):
    ax = draw(figures.relapses, four)
    assert points(ax, "start of a relapse") == [(500, 0.5), (900, 0.7)]
    assert [line.tolist() for line in segments(ax, "relapse")] == [[[500, 0.5], [600, 0.95]], [[900, 0.7]]]
    assert "1/4 relapsed, 1 unknown, 1/4 above at the horizon, 1 unknown" in legend(ax)[0]


def test_relapses_choose_the_two_layer_runs_of_partitions(full_store):
    ax = draw(figures.relapses, full_store.cube(group=["partitions", "endpoint"]))
    assert legend(ax)[:2] == [
        "baseline, 2 layers, 25/25 crossed, 22/25 relapsed, 23/25 above at the horizon",
        "sphere-fourier, 2 layers, 25/25 crossed, 7/25 relapsed, 20/25 above at the horizon",
    ]


def test_the_factorial_shows_every_run_and_the_rmst_of_each_row_that_crossed(full_store, invented):
    cube = full_store.cube(group="factorial")
    ax = draw(figures.factorial, cube)
    crossings = [invented.plan(cell).crossing for cell in paper().groups["factorial"].cells()]
    assert along(ax, CROSSED) == sorted(filter(None, crossings))
    assert along(ax, CENSORED) == [50_000] * crossings.count(None)
    rows = stats.summary(cube)
    assert along(ax, "RMST to epoch 50,000") == sorted(rows.rmst.values[rows.crossings.values > 0])
    (band,) = [tick.get_position()[1] for tick in ax.get_yticklabels() if "C1 T0 W0" in tick.get_text()]
    beside = [text.get_text() for text in ax.texts if abs(text.xy[1] - band) < 0.5]
    assert beside == ["N0  0/10", "N1  9/10"]


def test_a_partial_factorial_says_what_each_row_lacks(partial_store):
    ax = draw(figures.factorial, partial_store.cube(group="factorial"))
    assert {"N0  not run", "N0  0/2 (2 of 10 runs, 2 unfinished)"} <= set(texts(ax))
    assert along(ax, CENSORED) == [1200, 1200, 5000]


def test_partitions_join_matched_seeds_and_give_the_paired_advantage(empty_store):
    for partition in (0, 1):
        for seed in (0, 1):
            add(empty_store, [0] * (7 + seed) + [1], config="a", seed=seed, partition=partition)
            add(empty_store, [0] * partition + [1, 1], config="b", seed=seed, partition=partition)
    ax = draw(figures.partitions, empty_store.cube())
    pairs = [line[:, 0].tolist() for line in segments(ax, "pair")]
    assert pairs == [[100, 800], [100, 900], [200, 800], [200, 900]]
    assert "1 layer: paired advantage 700 epochs to epoch 1,000, 95% interval [-325, 1,000]" in texts(ax)
    partial = draw(figures.partitions, empty_store.cube(), planned=25)
    assert "1 layer: paired advantage 700 epochs to epoch 1,000, in 4 of 25 pairs" in texts(partial)


def test_the_advantage_has_its_bounded_interval_however_few_cross(full_store):
    cube = full_store.cube(group="partitions")  # 8 of 25 one-layer baselines cross
    result = stats.paired_advantage(cube, "baseline", "sphere-fourier").squeeze()
    shown = [
        text.rpartition(", 95% ")[2] for text in texts(draw(figures.partitions, cube)) if "advantage" in text
    ]
    ends = zip(result.bounded_lo.values, result.bounded_hi.values, strict=True)
    assert shown == [f"interval [{lo:,.0f}, {hi:,.0f}]" for lo, hi in ends]


def test_depth_joins_the_rmst_and_breaks_the_line_where_it_is_unknown(empty_store):
    for depth, accuracies in {1: [0, 1], 2: [0, 0, 0], 16: [0] * 10}.items():
        add(empty_store, accuracies, depth=depth)
    ax = draw(figures.depth, empty_store.cube())
    np.testing.assert_array_equal(points(ax, "rmst"), [(0, 200), (1, np.nan), (2, 1000)])
    assert points(ax, CENSORED) == [(1, 300), (2, 1000)]
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["1", "2", "16"]
    assert texts(ax)[:3] == ["1/1*", "0/1*", "0/1"]


def test_the_soft_sweep_is_in_order_of_penalty_with_the_hard_reference_last(full_store):
    ax = draw(figures.soft_penalty, full_store.cube(group=["soft", "normalization"]))
    names = [tick.get_text() for tick in ax.get_xticklabels()]
    assert names == ["0.001", "0.01", "0.1", "1", "5", "10", "50", "100", "hard"]
    assert len(points(ax, "a run's best")) == 90


def test_the_soft_mean_waits_for_unfinished_runs(empty_store):
    add(empty_store, [0.2] * 10, config="soft-100", seed=0)
    add(empty_store, [0.4] * 10, config="soft-100", seed=1)
    add(empty_store, [0.05], config="soft-10", seed=0)
    add(empty_store, [0.4] * 10, config="soft-10", seed=1)
    ax = draw(figures.soft_penalty, empty_store.cube())
    assert along(ax, "mean ± SD", 1) == pytest.approx([0.3])
    assert along(ax, "unfinished: best so far", 1) == [0.05]
    assert "0/2*" in texts(ax)


def test_effective_dim_follows_each_run(full_store):
    ax = draw(figures.effective_dim, full_store.cube(group="representation"))
    ends = {(line[0, 1], *line[-1]) for line in segments(ax, "effective_dim")}
    assert ends == {(72, 50_000, 20), (72, 50_000, 24), (72, 50_000, 80)}


def test_spectra_are_of_each_runs_last_checkpoint_or_of_the_one_selected(partial_store):
    cube = partial_store.cube(group="representation", config="sphere-fourier", embeddings=True)
    for chosen, waves in ((cube, [40, 36, 36]), (cube.sel(checkpoint=200, seed=42), [36])):
        power = draw(figures.fourier_spectra, chosen).collections[0].get_array()
        assert power.shape == (len(waves), 56)
        assert power[0, : waves[0]].tolist() == pytest.approx([1 / waves[0]] * waves[0], rel=1e-4)
    assert "epoch 3,000–50,000" in draw(figures.fourier_spectra, cube).get_yticklabels()[0].get_text()


def test_selections_draw_only_what_they_hold(four):
    assert points(draw(figures.learning_curves, four.sel(seed=1).squeeze()), CENSORED) == [(400, 0.3)]
    early = draw(figures.learning_curves, four.sel(epoch=slice(None, 200)))
    assert along(early, CENSORED) == [200] * 4
    assert not points(early, DIVERGED)
    assert legend(draw(figures.kaplan_meier, four.where(four.seed != 3)))[0].startswith("c, 1/3 crossed")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (figures.factorial, "N0C0T0W0"),
        (figures.soft_penalty, "no run has a soft penalty"),
        (figures.effective_dim, "no run measured"),
        (figures.fourier_spectra, "embeddings=True"),
    ],
)
def test_a_cube_without_the_figures_subject_is_refused(four, function, message):
    with pytest.raises(ValueError, match=message):
        draw(function, four)


def test_an_empty_cube_and_an_ambiguous_one_are_refused(empty_store, partial_store):
    for name in set(figures.__all__) - {"attention", "neurons", "progress_measures"}:
        with pytest.raises(ValueError, match="no runs"):
            draw(getattr(figures, name), empty_store.cube())
    with pytest.raises(ValueError, match="shows one group"):
        draw(figures.depth, partial_store.cube(group=["transfer", "attention"]))


@pytest.mark.parametrize("function", [figures.learning_curves, figures.depth, figures.partitions])
def test_labels_stay_text_and_the_legend_covers_nothing(empty_store, function):
    labels = [ODD, r"_a $\frac$ \$"]
    for label in labels:
        add(empty_store, [0, 1], config=label)
    add(empty_store, [0, 1], config="学")
    ax, svg = draw(function, empty_store.cube()), io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg, format="svg")
    for text in ("=1+1 &lt;i&gt;x&lt;/i&gt; [/b] 5%_$", r"_a $\frac$ \$", r"\u5b66"):
        assert text in svg.getvalue()
    ax.figure.canvas.draw()
    box = ax.get_legend().get_window_extent()
    assert not box.overlaps(ax.bbox)
    assert all(ax.figure.bbox.contains(*corner) for corner in box.corners())


def test_a_config_keeps_its_colour_unless_another_is_given(full_store):
    def colour(group, **options):
        ax = draw(figures.learning_curves, full_store.cube(group=group, seed=42), **options)
        return next(to_hex(line.get_color()) for line in ax.lines if "sphere\n" in line.get_label())

    assert colour("ablation") == colour("frequencies")
    assert colour("ablation", colours={"sphere": "#123456"}) == "#123456"


def test_configs_that_share_a_group_differ_in_colour():
    groups = [list(group.configs) for name, group in paper().groups.items() if name != "factorial"]
    groups += [["baseline", "sphere", "a", "b"], ["b", "c", "d"], ["a", "d"]]
    colours = config_colours(groups, paper_colours())
    assert all(colours[a] != colours[b] for group in groups for a, b in combinations(group, 2))


def test_file_stems_are_safe_and_never_collide():
    labels = ["a", "A", "a/b", "a-b", "a b", "a_b", "../a", ODD, "学", "习", "x" * 90, "x" * 91, "a_p2"]
    stems = [file_stem(label) for label in labels]
    assert len(set(stems)) == len(labels)
    assert all(
        set(stem) <= set("abcdefghijklmnopqrstuvwxyz0123456789-_") and len(stem) < 60 for stem in stems
    )
    assert file_stem("logit-scale") == "logit-scale"


def test_tables_load_no_matplotlib_and_figures_no_pyplot_or_torch():
    code = (
        "import sys, grokstore.cli.report, grokstore.report.tables\n"
        "assert 'matplotlib' not in sys.modules\n"
        "import grokstore.report.page\n"
        "assert not {'matplotlib.pyplot', 'torch', 'numba'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_crossings_show_each_run_the_median_its_interval_and_the_rmst(empty_store):
    for seed in range(6):
        add(empty_store, [0] * (seed + 1) + [1] * (9 - seed) if seed < 5 else [0] * 10, seed=seed)
    ax = draw(figures.crossings, empty_store.cube())
    assert along(ax, CROSSED) == [200, 300, 400, 500, 600]
    assert along(ax, "median") == [450]
    assert along(ax, "interval") == [100, ax.get_xlim()[1]]  # one run never crossed
    assert along(ax, "RMST to epoch 1,000") == [500]


def test_a_run_first_seen_past_the_threshold_is_not_drawn_as_a_crossing(empty_store):
    labels = {"group": "g", "config": "c", "seed": 1, "partition": 0, "depth": 1}
    empty_store.add_history({"epoch": [800, 900, 1000], "test_acc": [1.0] * 3}, **labels, horizon=1000)
    add(empty_store, [0] + [1] * 9)
    cube = empty_store.cube()
    for function in (figures.crossings, figures.learning_curves):
        ax = draw(function, cube)
        assert (along(ax, CROSSED), along(ax, LATE)) == ([200], [800])
    assert len(segments(draw(figures.aligned_curves, cube), "test_acc")) == 1
    assert "hatched: the curve is unknown" in legend(draw(figures.kaplan_meier, cube))


def test_a_figure_needs_no_axes(four):
    matplotlib.use("agg")
    ax = figures.kaplan_meier(four)
    assert points(ax, "survival") and pyplot.fignum_exists(ax.figure.number)
    pyplot.close(ax.figure)


def test_the_progress_legend_shows_the_styles_of_its_lines():
    names = ["train_loss", "excluded_loss", "test_loss", "restricted_loss"]
    measures = xr.Dataset({name: ("checkpoint", [2.0, 1.0]) for name in names}, {"frequency": [3]})
    ax = draw(figures.progress_measures, measures)
    drawn = [(line.get_linestyle(), line.get_marker()) for line in ax.lines if line.get_gid() in names]
    assert drawn == [("--", "."), ("-", ".")] * 2
    assert [(line.get_linestyle(), line.get_marker()) for line in ax.get_legend().get_lines()[:4]] == drawn
    legend = ax.get_legend()
    assert legend.handlelength * legend.prop.get_size() > 24  # points: two dashes beside the mark


def test_a_long_list_in_a_label_is_shortened():
    ax = draw(figures.crossings, grokstore.example().cube(group="frequency-count"))
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert (labels[0], labels[-1]) == ("frequencies = []", "frequencies = [1, ..., 29]")
