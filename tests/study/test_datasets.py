import gzip
import io
import struct
import zipfile

import numpy as np
import pytest
from pydantic import ValidationError

from grokstore.study import Config, StudyError, data_files, read_study
from grokstore.study.parity import parity_task
from grokstore.study.tasks import Shape

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(20, 4)).astype(np.float32), np.arange(20) % 3
IMAGES = RANDOM.integers(0, 256, (20, 3, 3), np.uint8)
FOUR = {"x_train": IMAGES[:15], "y_train": Y[:15], "x_test": IMAGES[15:], "y_test": Y[15:]}


@pytest.fixture
def read(tmp_path):
    def read(arrays=None, dataset="d.npz", settings='model = "mlp"', group=""):
        if arrays is not None:
            np.savez(tmp_path / dataset, **arrays)
        text = f'[configs.c]\ndataset = "{dataset}"\n{settings}\n[groups.g]\nconfigs = ["c"]\n{group}'
        (tmp_path / "study.toml").write_text(text)
        return read_study(tmp_path / "study.toml").groups["g"].cells()[0]

    return read


def write_idx(path, array):
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    data = header + array.astype(np.uint8).tobytes()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


def write_mnist(folder):
    write_idx(folder / "train-images-idx3-ubyte.gz", FOUR["x_train"])
    write_idx(folder / "train-labels-idx1-ubyte", FOUR["y_train"])
    write_idx(folder / "t10k-images.idx3-ubyte", FOUR["x_test"])
    write_idx(folder / "t10k-labels-idx1-ubyte.gz", FOUR["y_test"])


def test_the_content_names_a_run_and_the_path_does_not(read, tmp_path):
    cell = read(FOUR)
    assert cell.config.shape == Shape(examples=15, held_out=5, inputs=(3, 3), tokens=0, classes=3)
    assert "d.npz" not in cell.config.model_dump_json()
    write_mnist(tmp_path / "mnist")
    as_others_save_it = {
        "X_train": np.asfortranarray(IMAGES[:15]),
        "Y_train": Y[:15, None].astype(np.float32),
        "X_test": IMAGES[15:],
        "Y_test": Y[15:].astype(">i2"),
        "names": np.array([{}], object),
    }
    for same in (read(FOUR, "other.npz"), read(dataset="mnist"), read(as_others_save_it)):
        assert same.trajectory.id == cell.trajectory.id
    one_pixel = IMAGES[15:].copy()
    one_pixel[0, 0, 0] ^= 1
    moved_cut = {"x_train": IMAGES[:14], "y_train": Y[:14], "x_test": IMAGES[14:], "y_test": Y[14:]}
    for changed in (FOUR | {"x_test": one_pixel}, FOUR | {"y_train": Y[1:16]}, moved_cut):
        assert read(changed).trajectory.id != cell.trajectory.id


def test_a_swept_data_set_keeps_its_typed_name_in_the_label(read):
    cell = read({"x": X, "y": Y}, group='sweep = { dataset = ["d.npz"] }')
    assert cell.labels.config == "c,dataset=d.npz" and cell.config.train_size == 6


def changed(array, row, value):
    array = array.astype(np.float64)
    array[row] = value
    return array


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X, "y": Y[1:]}, "x has 20 examples, but y has 19"),
        ({"x": changed(X, 7, np.nan), "y": Y}, r"x\[7\] has a value that is NaN"),
        ({"x": changed(X, 2, 1e60), "y": Y}, r"x\[2\] .* past float32"),
        ({"x": X, "y": changed(Y, 4, 0.5)}, r"y\[4\] is 0.5, but classes are whole numbers"),
        ({"x": X, "y": changed(Y, 4, np.nan)}, r"y\[4\] is nan"),
        ({"x": X, "y": Y - 1}, r"y\[0\] is -1, but classes are whole numbers from 0"),
        ({"x": X, "y": Y * 10**9}, "from 0 to 65,535"),
        ({"x": X, "y": np.eye(3)[Y]}, r"If it is one-hot, save y.argmax\(1\)"),
        ({"x": X, "y": Y * 0}, "all its examples have the class 0"),
        ({"x": X, "y": Y.astype(str)}, "y must hold numbers"),
        ({"x": X.astype(object), "y": Y}, "cannot be read: Object arrays"),
        ({"x": np.zeros((3 * 10**8, 0)), "y": Y}, "holds no examples"),
        ({"arr_0": X, "arr_1": Y}, "or else x and y. It has: arr_0, arr_1"),
        ({"x": X, "y": Y, "x_test": X, "y_test": Y}, "x_test would go unused"),
        (FOUR | {"x_test": IMAGES[15:] / 255}, "x_train holds uint8, but x_test float64"),
        (FOUR | {"x_test": IMAGES[15:, :2]}, r"shape \(3, 3\) in x_train, but \(2, 3\) in x_test"),
    ],
)
def test_wrong_arrays_are_named(read, arrays, message):
    with pytest.raises(StudyError, match=rf"\[groups.g\] c: dataset 'd.npz': .*{message}"):
        read(arrays)


@pytest.mark.parametrize(
    ("settings", "group", "message"),
    [
        ("", "", 'has features. Set model = "mlp"'),
        ('model = "mlp"\ntrain_fraction = 0.5', "", "train_fraction means nothing with a data set that has"),
        ('model = "mlp"\ntrain_fraction = 0.3', "", "train_fraction means nothing with a data set that has"),
        ('model = "mlp"', "sweep.train_fraction = [0.3]", "train_fraction means nothing"),
        ('model = "mlp"\nwidth = 128', "", "width means nothing with an MLP that has no token table"),
        ('model = "mlp"\ntrain_examples = 16', "", "train_examples is 16, but x_train has 15"),
        ('model = "mlp"\nmodulus = 7', "", "modulus means nothing with dataset 'd.npz'"),
        ('model = "mlp"\nwidth = 7', "", "width means nothing with an MLP that has no token table"),
        ('model = "mlp"\nembedding = "one-hot"', "", "embedding means nothing"),
        ('model = "mlp"\ndata_sha256 = "0"', "", "worked out from the data set"),
        ('model = "mlp"', "partitions = [1, 2]", "partitions would all have the same examples"),
    ],
)
def test_settings_that_do_not_suit_the_data(read, settings, group, message):
    with pytest.raises(StudyError, match=message):
        read(FOUR, settings=settings, group=group)


def test_files_that_are_no_data_set(read, tmp_path):
    (tmp_path / "cut.npz").write_bytes(b"PK\3\4")
    (tmp_path / "d.csv").write_text("1,2")
    write_mnist(tmp_path / "short")
    labels = tmp_path / "short" / "train-labels-idx1-ubyte"
    labels.write_bytes(labels.read_bytes()[:-1])
    write_mnist(tmp_path / "huge")
    (tmp_path / "huge" / labels.name).write_bytes(struct.pack(">4B2I", 0, 0, 8, 2, 10**6, 10**6))
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**15,)})
    with zipfile.ZipFile(tmp_path / "lying.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
        archive.writestr("y.npy", header.getvalue())
    for dataset, message in {
        "absent.npz": "there is no file or folder",
        "Parity": "Did you mean 'parity'",
        "cut.npz": "cannot be read: File is not a zip file",
        "lying.npz": "cannot be read",
        "d.csv": "is no .npz file",
        ".": "the folder has no train-images-idx3-ubyte",
        "short": "does not hold the 15 values",
        "huge": "takes 1,000.0 GB, and the limit is 2 GB",
        "absent:function": "there is no module 'absent'",
    }.items():
        with pytest.raises(StudyError, match=message):
            read(dataset=dataset)


def test_a_file_past_the_limit_is_refused_before_its_arrays_are_read(read, monkeypatch):
    monkeypatch.setattr(data_files, "MAX_BYTES", 500)
    monkeypatch.delattr(np.lib.format, "read_array")
    with pytest.raises(StudyError, match="the limit is"):
        read({"x": X, "y": Y})


@pytest.mark.parametrize(
    ("bits", "train_examples", "examples"), [(8, 0, 256), (14, 5_000, 15_000), (70, 9, 10_009)]
)
def test_parity(bits, train_examples, examples):
    task = parity_task(bits, 3, train_examples, 42)
    assert task.inputs.shape == (examples, bits) and np.unique(task.inputs).tolist() == [-1, 1]
    assert len({row.tobytes() for row in task.inputs}) == examples
    assert (task.inputs[:, :3].prod(1) == 1 - 2 * task.targets).all()
    assert abs(task.inputs.mean(0)).max() < 0.05


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "parity of 40 bits has too many inputs .* Give train_examples"),
        ({"bits": 2}, "parity_bits 3 must be at most bits 2"),
        ({"bits": 4, "train_examples": 16}, "leaves none of the 16 examples to test on"),
        ({"bits": 4, "model": "transformer"}, 'Set model = "mlp"'),
        ({"bits": 4, "dataset": ""}, "bits means nothing with operation 'add'"),
    ],
)
def test_parity_that_cannot_be_trained(settings, message):
    with pytest.raises(ValidationError, match=message):
        Config(**{"dataset": "parity", "model": "mlp"} | settings)
