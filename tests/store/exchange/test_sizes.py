"""A small compressed file cannot take much memory."""

import io
import tracemalloc
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from grokstore.exchange.logs import LogError, ReadingFlags, read_logs

CURVE = {"step": [0, 10], "val_acc": [0.1, 0.97]}


@pytest.fixture(autouse=True)
def _little_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


def header_alone(shape):
    """An array that claims a shape. Reading it would fail."""
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return file.getvalue()


def archive(path, name, shape):
    np.savez(path, **{key: values for key, values in CURVE.items() if key != name})
    with zipfile.ZipFile(path, "a") as file:
        file.writestr(f"{name}.npy", header_alone(shape))
    return path


@pytest.mark.parametrize(
    ("shape", "message"), [((24_000_000,), "at most 1,000,000"), ((300_000_000, 0), "no values")]
)
def test_a_huge_curve_is_refused_by_its_header(tmp_path, shape, message):
    with pytest.raises(LogError, match=message):
        read_logs(archive(tmp_path / "a.npz", "val_acc", shape), ReadingFlags())
    (tmp_path / "val_acc.npy").write_bytes(header_alone(shape))
    with pytest.raises(LogError, match=r"at most|no rows"):
        read_logs(tmp_path / "val_acc.npy", ReadingFlags(every=1))


@pytest.mark.parametrize("shape", [(20_000, 20_000), (300_000_000, 0)])
def test_a_side_array_is_not_read(tmp_path, shape):
    (log,) = read_logs(archive(tmp_path / "a.npz", "weights", shape), ReadingFlags())
    assert log.history["test_acc"].tolist() == CURVE["val_acc"] and "'weights'" in log.notes[0]


def test_millions_of_constant_rows_are_refused_by_the_footer(tmp_path):
    zeros = pa.repeat(pa.scalar(0, pa.int8()), 1_000_000)
    pq.write_table(pa.table({"step": zeros, "val_acc": zeros}), tmp_path / "a.parquet")
    with pytest.raises(LogError, match="at most 1,000,000 values"):
        read_logs(tmp_path / "a.parquet", ReadingFlags())


@pytest.mark.parametrize("name", ["prompt", "run"])
def test_repeated_long_text_is_not_unpacked(tmp_path, name):
    rows = 1_000
    text = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), ["x" * 100_000])
    table = pa.table({"step": range(rows), "val_acc": [0.1] * rows, name: text, "grid": [[1, 2]] * rows})
    pq.write_table(table, tmp_path / "a.parquet", store_schema=False)
    if name == "run":
        with pytest.raises(LogError, match="text of over 1,000 characters"):
            read_logs(tmp_path / "a.parquet", ReadingFlags())
    else:
        (log,) = read_logs(tmp_path / "a.parquet", ReadingFlags())
        assert len(log.history.epochs) == rows and "'prompt', 'grid'" in log.notes[0]


def test_parquet_may_have_a_curve_in_each_cell(tmp_path):
    table = pa.table(
        {"seed": [1, 2], "step": [[0, 10]] * 2, "val_acc": [[0.1, 0.2]] * 2, "rank": [[3, 4]] * 2}
    )
    pq.write_table(table, tmp_path / "a.parquet")
    logs = read_logs(tmp_path / "a.parquet", ReadingFlags())
    assert [(log.facts["seed"], log.history["rank"].tolist()) for log in logs] == [(1, [3, 4]), (2, [3, 4])]
