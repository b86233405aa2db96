import json
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grokstore.exchange.logs import LogError, ReadingFlags, read_logs
from grokstore.exchange.logs.readers import limits

STEPS, TRAIN, TEST = [0, 500, 1000], [0.01, 1.0, 1.0], [0.02, 0.5, 0.96]
CSV = "step,train_acc,test_acc\n0,0.01,0.02\n500,1.0,0.5\n1000,1.0,0.96\n"
COLUMNS = {"step": STEPS, "train_acc": TRAIN, "test_acc": TEST}
FRAME = pd.DataFrame(COLUMNS)
RECORDS = FRAME.to_dict("records")
LONG = [
    {"step": step, "split": split, "accuracy": value}
    for split, values in (("train", TRAIN), ("Val", TEST))
    for step, value in zip(STEPS, values, strict=True)
]


def read_log(path, named=None, **flags):
    (log,) = read_logs(path, ReadingFlags(named or {}, **flags))
    return log


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def headed(header):
    return header + CSV[CSV.index("\n") :]


SAME = {
    "plain.csv": CSV,
    "bom-crlf.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "newest-first.csv": FRAME[::-1].to_csv(index=False),
    "tabs.tsv": CSV.replace(",", "\t"),
    "semicolons.csv": CSV.replace(",", ";"),
    "decimal-comma.csv": CSV.replace(",", ";").replace(".", ",").replace("1000", "1.000"),
    "thousands.csv": CSV.replace("1000", '"1,000"'),
    "title.csv": "My run, with a title\n\nsep=,\n" + CSV,
    "empty-rows.csv": CSV.replace("\n5", "\n\n,,\n5") + ",,\nSaved on Monday\n",
    "case.csv": headed(" Step , Train Accuracy,TEST-ACC"),
    "keras.csv": headed("epoch,accuracy,val_accuracy"),
    "wandb.csv": headed("trainer/global_step,run-7 - train/acc,run-7 - eval/acc"),
    "numpy.txt": headed("# step,acc_train,acc_val"),
    "percent.csv": "step,train_acc,test_acc\n0,1,2\n500,100,50\n1000,100,96\n",
    "signs.csv": "step,train_acc,test_acc\n0,0.01,2%\n500,1,50%\n1000,1,96 %\n",
    "lightning.csv": "epoch,step,train_acc,val_acc,test_acc\n0,0,,0.02,\n0,0,0.01,,\n0,500,,0.5,\n0,500,1,,\n"
    "1,1000,,0.96,\n1,1000,1,,\n2,1001,,,0.9\n",
    "split.csv": pd.DataFrame(LONG).to_csv(),
    "melted.csv": FRAME.melt("step").to_csv(index=False),
    "columns.json": json.dumps({"lr": 0.1, "betas": [0.9, 0.98], **COLUMNS}),
    "nested.json": json.dumps({"steps": STEPS, "train": {"acc": TRAIN}, "test": {"acc": TEST}}),
    "wrapped.json": json.dumps({"config": {"epochs": 5}, "history": COLUMNS}),
    "records.json": json.dumps(RECORDS, indent=2),
    "trainer_state.json": json.dumps({"global_step": 1000, "log_history": RECORDS}),
    "pandas.json": FRAME.to_json(),
    "pandas-split.json": FRAME.to_json(orient="split"),
    "tensors.csv": CSV.replace("0.5", "tensor(0.5000, device='cuda:0')").replace("0.96", "np.float32(0.96)"),
    "widened.csv": CSV.replace("0.96", str(float(np.float32(0.96)))),
    "transposed.csv": FRAME.set_index("step").T.to_csv(),
    "positions.csv": FRAME.T.to_csv(),
    "by-split.json": json.dumps(
        {side: {"step": STEPS, "acc": values} for side, values in (("train", TRAIN), ("test", TEST))}
    ),
    "side-table.json": json.dumps({**COLUMNS, "probes": [{"step": 500, "rank": 7}]}),
    "dated.csv": FRAME.assign(timestamp=["2025-01-01", "2025-01-02", "2025-01-03"]).iloc[[1, 0, 2]].to_csv(),
    "echo.log": "".join(
        "step={step} train_acc={train_acc} test_acc={test_acc}\nNew best: test_acc={test_acc}\n".format(**r)
        for r in RECORDS
    ),
    "coloured.log": "".join(
        "step={step} train_acc={train_acc} \x1b[1;32mtest_acc={test_acc}\x1b[0m\n".format(**r)
        for r in RECORDS
    ),
    "pairs.json": json.dumps({name: list(zip(STEPS, COLUMNS[name], strict=True)) for name in [*COLUMNS][1:]}),
    "by-class.json": json.dumps([{**record, "classes": {"acc": [0, 1]}} for record in RECORDS]),
    "twice.csv": CSV + CSV,
    "savetxt.txt": "# " + CSV.replace(",", " "),
    "pairs.log": "".join(
        "[12:30:01] step={step},train_acc={train_acc}, test_acc={test_acc}.\n".format(**r) for r in RECORDS
    ),
    "colons.log": "".join(
        "Epoch {step}/1000 | Train Acc: {train_acc} | Val Acc: {test_acc:.1%}\n".format(**r) for r in RECORDS
    ),
    "keras.log": "".join(
        "Epoch {step}/1000\n - 1s - accuracy: {train_acc} - val_accuracy: {test_acc}\n".format(**r)
        for r in RECORDS
    ),
    "dicts.log": "".join(f"{record}\n" for record in RECORDS),
    "plain.jsonl": lines(*RECORDS),
    "cr.jsonl": lines(*RECORDS).replace("\n", "\r"),
    "one-line.jsonl": lines(*RECORDS).replace("\n", ""),
    "split.jsonl": lines(*LONG),
    "nested-summary.log": lines({"_meta": {"steps": 9}}, *RECORDS, {"_summary": {"test_acc": 1}}),
    "flat-summary.jsonl": lines({"steps": 9, "seed": 3}, *RECORDS, {"test_acc": 0.99}),
    "typed.jsonl": lines({"type": "header"}, *RECORDS, {"type": "summary", **RECORDS[-1]}),
}


@pytest.mark.parametrize("name", SAME)
def test_every_way_of_saving_a_log_gives_the_same_history(save, name):
    found = read_log(save(name, SAME[name])).history
    found = found.rows(found.epochs != 1001)  # Lightning's closing test
    assert found.epochs.tolist() == STEPS
    assert found["train_acc"].tolist() == TRAIN
    assert found["test_acc"].tolist() == TEST


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV + "1000,1,0.97\n", "line 5: 'step' repeats 1000"),
        ("Title\n\n" + CSV + "\n200,1,0.97\n", "line 8: 'step' goes backward from 1000 to 200"),
        (CSV + CSV.replace("0.02", "0.03"), "line 6: 'step' goes backward .* --resumed"),
        (CSV + headed("step,test_acc,train_acc"), "line 5 is the header in another order"),
        ("step,test_acc,Test Acc\n0,0.1,0.2\n", "could both be test_acc"),
        ("step,test_acc,probe_acc\n0,0.9,3\n1,0.97,100\n", "Pass --scale percent or"),
        ("step=1 test_acc=45/50\n", "'45/50' is not a number"),
        ("step=10k test_acc=0.5\n", "'10k' is not a number"),
        ("step=1 acc=0.9 acc=0.1\n", "two values of 'acc'"),
        ("1 0.5 0.1\n2 0.9 0.2\n", "--columns"),
        (CSV.replace("0.5", "-0.5"), "line 3, column 'test_acc': -0.5 is out of range"),
        (CSV.replace("0.5", "150"), "line 3, column 'test_acc': 150 is out of range"),
        (CSV.replace("0.5", "9.5"), "line 3, column 'test_acc': 9.5 is out of range for a fraction"),
        ("step,test_acc\n0,0.9\n1,1.1\n2,1.2\n", "pass --scale percent"),
        (CSV.replace("0.5", "50%"), "percent sign on line 3 but none on line 2"),
        (CSV.replace("0.5", "tensor(0.5"), "line 3, column 'test_acc': .* is not a number"),
        (CSV.replace("500", "2.5"), "line 3, column 'step': '2.5' is not a whole number"),
        (CSV.replace("500", "-1"), "not a whole number"),
        (CSV.replace("500", "1e30"), "not a whole number"),
        (CSV.replace("500", ""), "line 3 has values, but nothing in column 'step'"),
        (CSV.replace("0.5", "0,5"), "line 3 has 4 fields"),
        (CSV.replace("0.5", '"0,5"'), "decimal point, but line 3"),
        (CSV + "1500,1.", "line 5 is cut short"),
        (CSV.replace("500", '"500'), "line 3 opens a quotation"),
        ("step;test_acc\n0;0\n1.000;1\n", "thousands separator"),
        ("step,test_acc,loss\n0,0.1,-1\n", "--column train_loss="),
        ("step,score\n0,0.1\n", "--test-column NAME, or .* The columns are 'step', 'score'"),
        ("step,accuracy\n0,0.1\n", "--test-column"),
        ("t,test_acc\n0,0.1\n", "--step-column .* --every"),
        (json.dumps({**COLUMNS, "test_acc": TEST[:2]}), "'test_acc' has 2 entries and 'step' has 3"),
        (lines(*RECORDS) + '{"step": 15', "line 4 is not valid JSON"),
        (lines(RECORDS[0], [1]), "line 2 is not a JSON object"),
        (lines(RECORDS[0], {"test_acc": 0.5}, RECORDS[2]), "line 2 has values"),
        (lines(RECORDS[0], {"step": 1, "test_acc": True}), "True is not a number"),
        ('{"a":' * 100_000, "nests too deeply"),
        ("", "empty"),
        ("step,test_acc\n", "no rows"),
        (CSV.encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_bad_log_is_refused_with_the_place_and_the_cause(save, text, message):
    with pytest.raises(LogError, match=message):
        read_log(save("log.txt", text))


def test_percent_is_recognised_from_all_the_accuracies_together(save):
    log = read_log(save("a.csv", "step,train_acc,test_acc\n0,0.9,0.8\n1,100,0.97\n2,100,0.99\n"))
    assert log.history["test_acc"] == pytest.approx([0.008, 0.0097, 0.0099])
    assert "never exceeds 1" in log.notes[0]


def test_the_scale_can_be_set(save):
    assert read_log(save("a.csv", CSV), scale="percent").history["test_acc"][1] == 0.005
    with pytest.raises(LogError, match=r"line 3, column 'train_acc'|line 2, column 'test_acc'"):
        read_log(save("b.csv", SAME["percent.csv"]), scale="fraction")


def test_95_percent_is_not_above_the_threshold(save):
    assert read_log(save("a.csv", "step,test_acc\n0,50\n1,95.0\n")).history["test_acc"][1] == 0.95


def test_columns_can_be_named_and_left_out(save):
    path = save("a.csv", "T,Score,wn,loss,epoch\n5,0.5,21.5,-1,0\n")
    log = read_log(path, {"step": "t", "test_acc": "score", "weight_norm": "wn", "train_loss": ""})
    assert log.columns == {"step": "T", "test_acc": "Score", "weight_norm": "wn"}
    assert (log.history.last_epoch, log.history["weight_norm"][0]) == (5, 21.5)
    with pytest.raises(LogError, match="no column 'scor'. Did you mean 'Score'"):  # noqa: RUF043
        read_log(path, {"test_acc": "scor"})


def test_a_named_column_is_split_by_the_split_column(save):
    path = save("a.jsonl", lines(*LONG).replace("accuracy", "score"))
    found = read_log(path, {"test_acc": "score", "train_acc": "score"}).history
    assert (found["train_acc"].tolist(), found["test_acc"].tolist()) == (TRAIN, TEST)


def test_the_loss_comes_from_the_set_of_the_accuracy(save):
    log = read_log(save("a.csv", "step,val_acc,val_loss,test_acc\n0,0.1,4,0.2\n1,0.3,3,0.4\n"))
    assert "test_loss" not in log.columns and log.history["val_loss"].tolist() == [4, 3]


def test_steps_without_a_test_accuracy_are_kept(save):
    found = read_log(save("a.csv", "step,train_acc,test_acc\n1,0.5,\n2,0.6,0.1\n3,0.7,nan\n")).history
    assert found.epochs.tolist() == [1, 2, 3] and found["train_acc"][2] == 0.7
    assert np.isnan(found["test_acc"][0])


def test_a_file_past_the_limit_is_refused(save, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 10)
    with pytest.raises(LogError, match="at most"):
        read_log(save("a.csv", CSV))


@settings(max_examples=150)
@given(
    st.sampled_from(sorted(SAME)),
    st.integers(0, 400),
    st.integers(0, 12),
    st.text('{}[]",;:\n0.-e%', max_size=3),
)
def test_a_mangled_log_is_read_or_refused_but_never_crashes(tmp_path_factory, name, at, cut, insert):
    text, path = SAME[name], tmp_path_factory.getbasetemp() / name
    at %= len(text)
    path.write_bytes((text[:at] + insert + text[at + cut :]).encode())
    with suppress(LogError):
        for found in (log.history for log in read_logs(path, ReadingFlags())):
            assert (np.diff(found.epochs) > 0).all()
            assert 0 <= np.nanmin(found["test_acc"]) <= np.nanmax(found["test_acc"]) <= 1


@pytest.mark.parametrize(("cell", "seed"), [("137", 137), ("137.0", 137), ("-3", -3), ("1.5", 1.5)])
def test_a_seed_column_is_read_however_it_writes_a_whole_number(save, cell, seed):
    assert read_log(save("log.csv", f"step,seed,test_acc\n0,{cell},0.1\n1,{cell},0.3\n")).facts == {
        "seed": seed
    }


@pytest.mark.parametrize(
    ("rows", "diverged"),
    [
        ("0,0.1,4\n100,0.97,0.1\n200,nan,nan\n", 200),
        ("0,0.1,4\n100,0.01,inf\n200,0.01,nan\n", 100),
        ("0,0.1,4\n100,0.2,\n200,0.2,\n", None),
        ("0,0.1,nan\n100,0.2,3\n200,0.2,nan\n", None),  # here nan is how the writer spells a gap
        ("0,0.1,4\n100,0.97,0.1\n200,0.98,nan\n", None),  # a last test of a sound model
        ("0,0.1,4\n100,0.1,nan\n200,0.4,nan\n300,0.99,nan\n", None),  # no longer logged, and groks
        ("0,0.1,4\n100,0.1,inf\n200,0.99,0.1\n", None),  # one overflow
        ("0,0.49,0.7\n100,0.8,0.3\n200,0.52,nan\n300,0.52,nan\n", 200),  # parity, at chance
        ("0,0.1,4\n100,0.5,1\n200,0.99,0.1\n300,nan,nan\n400,nan,nan\n", None),  # a padded array
    ],
)
def test_a_loss_that_turns_nan_for_good_is_divergence(save, rows, diverged):
    log = read_log(save("log.csv", "step,test_acc,loss\n" + rows))
    assert log.diverged_at == diverged and log.history.epochs[:3].tolist() == [0, 100, 200]


def test_other_columns_are_kept_or_named(save):
    log = read_log(
        save("a.csv", "step,test_acc,grad/norm,learning_rate,note,epoch\n0,0.1,2,1,a,0\n5,0.2,-3,1,b,1\n")
    )
    assert log.history.names[8:] == ("grad/norm", "logged_learning_rate")
    assert log.history["grad/norm"].tolist() == [2, -3]
    assert log.notes == ["left out, as text or a measure of time: 'note', 'epoch'"]


def test_a_row_with_only_another_metric_is_kept_however_its_step_is_written(save):
    log = read_log(save("a.csv", 'step,test_acc,rank\n0,0.1,\n5.0,,7\n"1,000",,8\n'))
    assert log.history.epochs.tolist() == [0, 5, 1000]


@pytest.mark.parametrize(
    "text",
    [
        "step,test_acc,extra\n0,0.1,1.5\n1,0.5,overflow\n2,0.99,2.5\n",
        "step,test_acc,extra\n0,,1.5\n0,0.1,1.4\n1,0.5,1.3\n2,0.99,1.2\n",
        json.dumps({"step": [0, 1, 2], "test_acc": [0.1, 0.5, 0.99], "extra": list(range(200))}),
    ],
    ids=["a bad cell", "two values a step", "a long list"],
)
def test_numbers_that_cannot_be_stored_are_refused_until_they_are_left_out(save, text):
    with pytest.raises(LogError, match="--column extra="):
        read_log(save("a.txt", text))
    assert read_log(save("a.txt", text), {"extra": ""}).history["test_acc"].tolist() == [0.1, 0.5, 0.99]


def test_a_short_list_of_another_length_goes_to_the_manifest(tmp_path):
    np.savez(tmp_path / "a.npz", **COLUMNS, grad_norm=[1.5, 2])
    assert read_log(tmp_path / "a.npz").summary == {"grad_norm": [1.5, 2]}


def test_a_printed_line_with_only_another_metric_is_kept(save):
    text = "steps: 900 lr=1\nstep 0 test_acc=0.1\nstep 50 grad_norm=2\nstep 100 test_acc=0.2\n"
    found = read_log(save("a.log", text)).history
    assert found.epochs.tolist() == [0, 50, 100] and found["grad_norm"][1] == 2


def test_a_log_may_have_no_accuracy(save):
    assert read_log(save("a.csv", "step,val_loss\n0,4\n5,1\n")).history["test_loss"].tolist() == [4, 1]
    assert read_log(save("b.csv", "step,score\n0,4\n"), {"test_acc": ""}).history["score"].tolist() == [4]


def test_arrays_and_parquet_are_read_and_pickles_are_not(tmp_path):
    narrow = FRAME.astype({"train_acc": "float32", "test_acc": "float32"})
    np.savez(tmp_path / "a.npz", **narrow)
    narrow.to_parquet(tmp_path / "a.parquet")
    for name in ("a.npz", "a.parquet"):
        found = read_log(tmp_path / name).history
        assert (found.epochs.tolist(), found["test_acc"].tolist()) == (STEPS, TEST)
    np.savez(tmp_path / "b.npz", step=STEPS, test_acc=np.array([{}, {}, {}]))
    FRAME.to_pickle(tmp_path / "b.pkl")
    for name in ("b.npz", "b.pkl"):
        with pytest.raises(LogError, match="pickle"):
            read_log(tmp_path / name)


@pytest.mark.parametrize(
    "form",
    [
        "[train] step={0} loss=3 acc={1}\n[val] step={0} loss=4 acc={2}\n",
        "epoch {0}: train loss: 3, acc: {1} | test loss: 4, acc: {2}\n",
        "Epoch {0}/1000\n-----\ntrain Loss: 3 Acc: {1}\nval Loss: 4 Acc: {2}\n\n",
        "step {0}: train loss 3, val loss 4, train acc {1}, val acc {2}\n",
        "step={0} train acc: {1} test loss: 4 test acc: {2} loss: 3\n",
        "step={0} loss=tensor(3., device='cuda:0') acc={1} val_loss=4 val_acc={2}\n",
    ],
)
def test_a_printed_name_belongs_to_the_set_that_its_line_names(tmp_path, form):
    (path := tmp_path / "run.log").write_text("".join(map(form.format, STEPS, TRAIN, TEST)))
    log = read_log(path)
    assert log.history.epochs.tolist() == STEPS
    found = {role: log.history[role].tolist() for role in log.columns if role != "step"}
    assert found == {"train_acc": TRAIN, "test_acc": TEST, "train_loss": [3] * 3, "test_loss": [4] * 3}


def test_a_log_with_its_newest_row_first_diverges_where_the_sorted_one_does(tmp_path):
    (path := tmp_path / "run.csv").write_text("step,test_acc,loss\n30,0,nan\n20,0,nan\n10,0.2,1\n0,0.1,2\n")
    log = read_log(path)
    assert log.diverged_at == 20 and log.history.epochs.tolist() == [0, 10, 20, 30]
