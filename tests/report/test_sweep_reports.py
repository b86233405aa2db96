"""What the reports make of a sweep, in a store without the paper's groups."""

import csv
import io
import json
import re
from dataclasses import asdict, replace
from itertools import pairwise

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from typer.testing import CliRunner

import grokstore
from grokstore import stats
from grokstore.cli import app
from grokstore.errors import GrokstoreError
from grokstore.report import figures
from grokstore.report.figure_catalogue import Catalogue
from grokstore.report.figures._panels import style
from grokstore.report.plots import Drawn
from grokstore.report.results import Results
from grokstore.report.rows import setup
from grokstore.report.rows.group import GroupRows
from grokstore.runs import METRICS, History, Run
from grokstore.study import Status, read_study


@pytest.fixture
def sweep(empty_store):
    """Decay 2 never crosses, decay 4 is unfinished, and one cell of it was not run."""
    for decay, width, crossing, last in [
        (1, 8, 200, 1000),
        (1, 16, 400, 1000),
        (2, 8, 9999, 1000),
        (2, 16, 9999, 1000),
        (4, 8, 9999, 300),
    ]:
        epochs = np.arange(0, last + 1, 100)
        frame = {
            "epoch": epochs,
            "train_acc": 1.0 * (epochs > 0),
            "test_acc": 1.0 * (epochs >= crossing),
            "gap": width,
        }
        labels = {"group": "s", "config": f"d{decay}w{width}", "seed": 1, "partition": 0, "depth": 1}
        empty_store.add_history(frame, **labels, horizon=1000, params={"weight_decay": decay, "width": width})
    return empty_store


def draw(store, group, width=7, **choice):
    """The figures of `report figures --group`, by name."""
    catalogue = Catalogue(Results(store))
    with style(width):
        items = catalogue.draw(catalogue.choose([group], **choice))
        return {item.name: item.figure for item in items if isinstance(item, Drawn)}


def command(store, line):
    return CliRunner().invoke(app, [*line.split(), "--store", str(store.path)], catch_exceptions=False).stdout


def test_never_crossed_unfinished_and_not_run_all_look_different(sweep):
    ax = figures.phase_diagram(sweep.cube(), Figure().add_subplot(), x="weight_decay")
    cells = {
        tuple(path.vertices[:4].mean(axis=0).round()): stripes.get_gid()
        for stripes in ax.collections
        for path in stripes.get_paths()
        if stripes.get_gid()
    }
    assert [cells.get((x, 0)) for x in range(3)] == ["comprehension", "memorization", "undecided"]
    assert (2, 1) not in cells and [t.get_position() for t in ax.texts if t.get_text() == "not run"] == [
        (2, 1)
    ]


def test_a_sweep_gets_its_figures_with_its_own_grid_of_panels(sweep):
    drawn = draw(sweep, "s")
    kinds = [
        "phase-diagram",
        "scaling-weight-decay",
        "crossings",
        "learning-curves",
        "kaplan-meier",
        "aligned",
        "metric-gap",
    ]
    assert list(drawn) == [f"{kind}-s" for kind in kinds]
    places = [ax.get_subplotspec().num1 for ax in drawn["learning-curves-s"].axes]
    assert places == [0, 2, 3, 4, 5]  # width across and decay upward, so the gap is at the top right
    assert len(drawn["kaplan-meier-s"].axes) == 1


def test_the_line_of_the_scaling_figure_is_the_fitted_law():
    cube = grokstore.example().cube(group="logit-scale", logit_scale=[10, 20, 50])
    (line,) = (
        line for line in figures.scaling(cube, Figure().add_subplot()).lines if line.get_gid() == "law"
    )
    slope = np.polyfit(*np.log(line.get_data()), 1)[0]
    assert slope == pytest.approx(stats.scaling_law(cube, "logit_scale").exponent.item())


def test_a_run_without_an_accuracy_gets_its_metrics_drawn(empty_store):
    empty_store.add_history(
        {"epoch": [0, 5], "gap": [3, 1]}, group="g", config="c", seed=1, partition=0, depth=1
    )
    (figure,) = draw(empty_store, "g").values()
    assert figure.axes[0].collections[0].get_segments()[0].tolist() == [[0, 3], [5, 1]]


def test_where_narrows_tables_and_exports_and_csv_has_the_swept_settings(sweep):
    rows = list(
        csv.DictReader(io.StringIO(command(sweep, "report tables --format csv --where weight_decay=1.0")))
    )
    assert [(row["width"], row["rmst"]) for row in rows] == [("8", "200"), ("16", "400")]
    rows = list(csv.DictReader(io.StringIO(command(sweep, "export --outcomes - --where width=16"))))
    assert [(row["weight_decay"], row["phase"]) for row in rows] == [
        ("1", "grokking"),
        ("2", "memorization"),
    ]


def test_the_papers_groups_are_folded_but_keep_their_keys(sweep):
    assert "factorial" not in command(sweep, "status") and "no run of the paper's" in command(sweep, "status")
    assert json.loads(command(sweep, "status --json"))["groups"]["factorial"]["missing"] == 160
    lines = command(sweep, "report tables").splitlines()
    assert lines[0] == "Group s" and lines[-1].startswith("The paper's tables: Not run.")


@pytest.fixture(scope="module")
def optimizers(tmp_path_factory):
    """Twelve configs at four values, labelled as an import with the manual's pattern labels them."""
    store = grokstore.open(tmp_path_factory.mktemp("optimizers") / "runs.h5", "a")
    epochs = np.arange(0, 2001, 100)
    with store.transaction():
        for number in range(12):
            for alpha in (0.2, 0.4, 0.6, 0.8):
                crossed = epochs > (200 + 10 * number) / alpha
                frame = {"epoch": epochs, "train_acc": 1.0 * (epochs > 0), "test_acc": 1.0 * crossed}
                labels = {"group": "s", "config": f"optimizer-{number},alpha={alpha}", "seed": 1}
                store.add_history(frame, **labels, partition=0, depth=1, params={"alpha": alpha})
    return store


def overlapping(labels):
    boxes = [label.get_window_extent() for label in labels]
    return any(a.overlaps(b) for a, b in pairwise(boxes))


def test_the_configs_own_name_is_an_axis_whose_labels_never_overprint(optimizers):
    for x in (None, "config"):
        figure = Figure(layout="constrained")
        ax = figures.phase_diagram(optimizers.cube(), figure.add_subplot(), x=x)
        figure.draw_without_rendering()
        names = ax.get_xticklabels() if x else ax.get_yticklabels()
        assert [name.get_text() for name in names] == [f"optimizer-{number}" for number in range(12)]
        assert not overlapping(names)


def test_a_large_sweep_gets_an_overview_that_says_how_to_get_the_rest(optimizers):
    drawn = draw(optimizers, "s")
    assert list(drawn) == ["phase-diagram-s", "scaling-alpha-s", "crossings-s", "learning-curves-s"]
    assert len(drawn["scaling-alpha-s"].axes) == 12
    catalogue = Catalogue(Results(optimizers))
    assert "kaplan-meier" in catalogue.choose(["s"]).rest and "--all" in catalogue.choose(["s"]).rest
    assert list(draw(optimizers, "s", only=["crossings"])) == ["crossings-s", "crossings-s_p2"]
    with pytest.raises(GrokstoreError, match=r"have no figure 'crosings'\. Did you mean 'crossings'"):
        catalogue.choose(["s"], only=["crosings"])


def test_one_column_shows_every_law_with_its_marks_and_its_interval_whole(optimizers):
    catalogue = Catalogue(Results(optimizers))
    overview = catalogue.choose(["s"])
    scaling = replace(overview, plots=[plot for plot in overview.plots if plot.kind == "scaling-alpha"])
    with style(3.25):
        axes = [ax for page in catalogue.draw(scaling) for ax in page.figure.axes]
    assert len(axes) == 12
    for ax in axes:
        (name,) = ax.get_legend().get_texts()
        assert all(line.count("[") == line.count("]") for line in name.get_text().split("\n"))
        left, right = ax.transData.transform([(0.2, 500), (0.8, 500)])[:, 0]
        assert min(left - ax.bbox.x0, ax.bbox.x1 - right) > 3 * ax.figure.dpi / 72


def test_every_figure_fits_one_column_and_leaves_the_plot_most_of_it(sweep):
    for name, figure in draw(sweep, "s", width=3.25).items():
        with style(3.25):
            figure.draw_without_rendering()
            box = figure.get_tightbbox()
        assert figure.get_figwidth() == 3.25
        assert min(box.x0, box.y0) > -0.02 and box.x1 < 3.27 and box.y1 < figure.get_figheight() + 0.02, name
        plots = Bbox.union([ax.get_position() for ax in figure.axes])
        assert plots.width > 0.55, name


def test_the_page_opens_with_what_was_run_and_then_answers_the_sweep(sweep, tmp_path):
    command(sweep, f"report html --out {tmp_path}")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert re.findall('<h2 id="[a-z]+">(.*?)</h2>', page) == [
        "What was run",
        "Summary",
        "Comparisons",
        "Figures",
    ]
    assert "<dt>weight_decay</dt><dd>1, 2, 4</dd>" in page and "<dt>horizon</dt><dd>1,000</dd>" in page
    assert re.findall('<figure id="(.*?)"', page)[:2] == ["phase-diagram-s", "scaling-weight-decay-s"]


def store_invented(store, study, labels):
    """One invented run for each of these configs of the study's group `g`."""
    for cell in read_study(study).groups["g"].cells():
        if cell.labels.config in labels:
            history = History(np.array([10, 20]), np.full((2, len(METRICS)), 0.5))
            settings = cell.config.model_dump(mode="json")
            run = Run(
                cell.labels,
                cell.trajectory.id,
                settings,
                asdict(cell.protocol),
                Status.COMPLETE,
                history,
                {},
                {},
            )
            store.records.put_run(run)


@pytest.fixture
def mixed_study(tmp_path):
    """An MLP on a task without a Fourier order, beside a transformer on one that has it."""
    path = tmp_path / "mixed.toml"
    path.write_text(
        '[configs.perm]\nmodel = "mlp"\noperation = "S4"\n[configs.sum]\nmodulus = 7\n'
        '[groups.g]\nconfigs = ["perm", "sum"]\nseeds = [1]\nhorizon = 20\neval_every = 10\n'
    )
    return path


@pytest.mark.parametrize(("stored", "suggested"), [(["perm"], False), (["perm", "sum"], True)])
def test_training_again_is_suggested_only_if_it_would_give_a_spectrum(
    empty_store, mixed_study, stored, suggested
):
    store_invented(empty_store, mixed_study, stored)
    catalogue = Catalogue(Results(empty_store, mixed_study))
    assert any(plot.kind == "fourier-spectra" for plot in catalogue.plots("g")) == suggested


def test_a_log_beside_trained_runs_does_not_make_every_setting_vary(empty_store, mixed_study):
    store_invented(empty_store, mixed_study, ["perm", "sum"])
    labels = {"group": "log", "config": "c", "seed": 1, "partition": 0, "depth": 1}
    empty_store.add_history({"epoch": [0, 10], "test_acc": [0, 1]}, **labels, params={"dropout": 0})
    results = Results(empty_store, mixed_study)
    groups = [GroupRows(results, name) for name in ("g", "log")]
    varied = setup.varied_settings(groups)
    defaults = setup.default_settings(groups)
    assert varied["modulus"] == "7, not set"
    assert varied["model"] == "mlp, transformer, not set"
    assert defaults["heads"] == "4"
    assert not {"heads", "label_noise", "activation"} & set(varied)
    assert not {"bits", "grokfast_alpha", "penalty_radius"} & {*varied, *defaults}
    assert list(setup.group_settings(groups[0], varied)[0]) == ["config", "operation", "model", "modulus"]


def test_a_config_that_is_only_planned_is_not_among_what_was_run(empty_store, mixed_study):
    store_invented(empty_store, mixed_study, ["sum"])
    groups = [GroupRows(Results(empty_store, mixed_study), "g")]
    assert len(groups[0].rows) > 1
    assert setup.varied_settings(groups) == {}
    assert setup.group_settings(groups[0], []) == ({}, {})
    assert setup.shared_settings(groups)["modulus"] == "7"


@pytest.mark.parametrize(("optimizer", "stated"), [("sgd", False), ("adam", True), ("muon", True)])
def test_adams_settings_are_stated_only_of_runs_that_use_them(empty_store, tmp_path, optimizer, stated):
    study = tmp_path / "study.toml"
    study.write_text(
        f'[configs.c]\nmodulus = 7\noptimizer = "{optimizer}"\nbetas = [0.9, 0.98]\n'
        '[groups.g]\nconfigs = ["c"]\nseeds = [1]\nhorizon = 20\neval_every = 10\n'
    )
    store_invented(empty_store, study, ["c"])
    groups = [GroupRows(Results(empty_store, study), "g")]
    assert ("betas" in setup.shared_settings(groups)) == stated
    assert ("adam_eps" in setup.default_settings(groups)) == stated


@pytest.mark.parametrize(
    ("first", "note"),
    [
        (1000, "1 of 1 runs already past the threshold when first seen"),
        (100, "1 of 1 runs were past the threshold at their first evaluation"),
    ],
)
def test_the_table_says_that_a_log_was_first_seen_past_the_threshold(empty_store, first, note):
    frame = {"epoch": np.arange(first, 2001, 100), "test_acc": 1.0}
    empty_store.add_history(frame, group="g", config="c", seed=1, partition=0, depth=1)
    assert note in command(empty_store, "report tables --format markdown")
