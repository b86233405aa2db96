import pytest

from grokstore.study import Protocol, StudyError, known_groups, paper, read_study

RATES = """\
[defaults]
horizon = 1000

[configs.gentle]
base = "sphere-fourier"
learning_rate = 1e-4

[groups.rates]
configs = ["gentle", "baseline"]
seeds = [1, 2, 3]
sweep = { weight_decay = [0, 1.0] }
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "study.toml").write_bytes(text.encode(encoding))
        return read_study(tmp_path / "study.toml")

    return read


def test_bases_defaults_and_sweeps(read):
    group = read(RATES).groups["rates"]
    assert list(group.configs) == [
        "gentle,weight_decay=0.0",
        "gentle,weight_decay=1.0",
        "baseline,weight_decay=0.0",
        "baseline,weight_decay=1.0",
    ]
    config = group.configs["gentle,weight_decay=1.0"]
    assert (config.norm, config.learning_rate, config.weight_decay) == ("sphere", 1e-4, 1.0)
    assert (len(group.cells()), group.protocol.horizon, group.protocol.eval_every) == (12, 1000, 200)


def test_a_byte_order_mark_and_crlf_change_nothing(read):
    assert read("\n\n" + RATES.replace("\n", "\r\n"), "utf-8-sig") == read(RATES)


def test_equal_settings_are_one_trajectory_however_they_are_typed(read):
    study = read('[configs]\na.weight_decay = 0\nb.weight_decay = -0.0\n[groups.g]\nconfigs = ["a", "b"]')
    assert len({cell.trajectory.id for cell in study.groups["g"].cells()}) == 10


def test_a_remembered_group_comes_back_whole(read):
    group = read(RATES).groups["rates"]
    assert known_groups({"rates": group.model_dump_json()}) == {**paper().groups, "rates": group}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("learning_rate", "Learning_Rate", r"\[configs.gentle\].*Did you mean 'learning_rate'"),
        ("seeds", "seed", "Did you mean 'seeds'"),
        ("[defaults]", "[Default]", "Did you mean 'defaults'"),
        ("{ weight_decay", "{ decay", "sweep: unknown key 'decay'. Did you mean 'weight_decay'"),
        ('"sphere-fourier"', '"sphere_fourier"', "Did you mean 'sphere-fourier'"),
        ('"sphere-fourier"', '"gentle"', "circle: gentle -> gentle"),
        ('["gentle",', '["gentel",', "Did you mean 'gentle'"),
        ("1e-4", '"1e-4"', "learning_rate has '1e-4'.*valid number, without quotes"),
        ("= 1e-4", "=\xa01e-4", r"That line is 'learning_rate =\\xa01e-4'"),
        ("1e-4", "1e-4\nbetas = [0.9]", "betas has .*Too few values"),
        ("1e-4", "nan", "finite"),
        ("1e-4", "0,0001", "not valid TOML.*line 6"),
        ("1e-4", '1e-4\nnorm = "batch"', "'none', 'sphere', 'layernorm' or 'rmsnorm'"),
        ("1e-4", "1e-4\nheads = 3", "width 128 must be a multiple of heads 3"),
        ("1e-4", "1e-4\nmodulus = 100003", "less than or equal to 1000"),
        ("1e-4", "1e-4\nwidth = 8192", "parameters.*limit is 50,000,000"),
        ("1e-4", "1e-4\ntrain_fraction = 1e-9", "none of the 12,769 examples"),
        ("[1, 2, 3]", "[1, 2, 1]", "1 is listed 2 times"),
        ("[1, 2, 3]", "[-1]", "greater than or equal to 0"),
        ("[1, 2, 3]", "[]", "at least 1 item"),
        ("[1, 2, 3]", str(list(range(30_000))), "120,000 cells, and the limit is 100,000"),
        ("[0, 1.0]", "[1, 1.0]", "twice"),
        ("horizon = 1000", "horizon = 1000\ncheckpoints = [2000]", "past the horizon"),
        ("horizon = 1000", "horizon = 1000000\neval_every = 1", "Raise eval_every"),
        ("configs.gentle]", "configs.rate-0.1]", r'needs quotes: \[configs."rate-0.1"\]'),
        ("groups.rates]", "groups.v1.2]", r'needs quotes: \[groups."v1.2"\]'),
        ("horizon = 1000", "horizon = " + "9" * 5000, "not valid TOML"),
        ("groups.rates", 'groups."\\u001b[2J"', "printable"),
        ("[defaults]", "My study\n[defaults]", "not valid TOML.*line 1"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named(read, old, new, message):
    with pytest.raises(StudyError, match=message):
        read(RATES.replace(old, new))


def test_files_that_are_no_study(read, tmp_path):
    with pytest.raises(StudyError, match="not UTF-8"):
        read(RATES, "utf-16")
    with pytest.raises(StudyError, match="no group"):
        read("")
    with pytest.raises(StudyError, match="No such file"):
        read_study(tmp_path / "absent.toml")
    with pytest.raises(StudyError, match="No such file"):
        read_study("~absent study.toml")
    with pytest.raises(StudyError, match="at most 1,000,000 bytes"):
        read(RATES + "#" * 1_000_000)


def test_a_namesake_of_a_papers_config_must_say_what_it_starts_from(read):
    def config(label, more=""):
        study = read(f'[configs.{label}]\nmodulus = 59\n{more}\n[groups.g]\nconfigs = ["{label}"]')
        return study.configs[label]

    with pytest.raises(StudyError, match="norm is sphere there and none by default") as refusal:
        config("sphere-fourier", "weight_decay = 0.5")
    assert 'Add base = "sphere-fourier"' in str(refusal.value) and "weight_decay" not in str(refusal.value)
    assert config("sphere-fourier", 'base = "sphere-fourier"').norm == "sphere"
    assert config("sphere", 'base = "baseline"').norm == "none"
    assert config("baseline") == config("mine")  # both readings agree


def chain(length):
    links = "".join(f'c{n} = {{ base = "c{n + 1}" }}\n' for n in range(1, length))
    return f'[configs]\n{links}c{length} = {{ modulus = 7 }}\n[groups.g]\nconfigs = ["c1"]\n'


def test_the_longest_chain_of_bases_is_followed_to_its_end(read):
    assert read(chain(100)).configs["c1"].modulus == 7


MANY = ",".join(map(str, range(1, 20_000)))
PAST_A_LIMIT = {
    "chain of bases may have at most 100": chain(900),
    "line 1 has a dotted key": "a." * 30_000 + "a = 1",
    "line 2 has a dotted key": "\n[" + '"a" . ' * 30_000 + "a]",
    "line 3 has a dotted key": "\n\nx = { " + "'a'." * 30_000 + "a = 1 }",
    "nest too deeply": "a = " + "[" * 30_000,
    "unknown key 'kkk": "k" * 60_000 + " = 1",
    "1 to 200 printable": f'[configs.a]\nbase = "{"b" * 60_000}"',
    "configs has .* at most 10000": "[configs]\n" + "".join(f"c{n} = {{}}\n" for n in range(10_001)),
    "groups has .* at most 1000": "[groups]\n" + "".join(f"g{n} = {{}}\n" for n in range(1_001)),
    "frequencies has .* at most 1000": f"[configs.a]\nwidth = 65536\nfrequencies = [{MANY}]",
    "checkpoints has .* at most 10000": f"[defaults]\ncheckpoints = [{MANY}]",
    "sweep has .* at most 100": "[defaults.sweep]\n" + "".join(f"k{n} = [1, 2]\n" for n in range(200)),
    "a huge number": "[configs.a]\nwidth = 0x" + "f" * 60_000,
}


@pytest.mark.parametrize("message", PAST_A_LIMIT)
def test_a_file_past_a_limit_gets_a_short_message(read, message):
    with pytest.raises(StudyError, match=message) as refusal:
        read(PAST_A_LIMIT[message])
    assert len(str(refusal.value)) < 600


def test_a_threshold_and_a_level_for_early_stopping(read):
    def protocol(keys):
        return read(f"{RATES}{keys}").groups["rates"].protocol

    given = protocol("threshold = 0.8\nearly_stop = 0.85")
    assert (given.threshold, given.stop_accuracy) == (0.8, 0.85)
    assert Protocol.of(given.settings()) == given
    assert protocol("early_stop = false").stop_accuracy is None
    assert protocol("early_stop = 0.99\nthreshold = 0.95").settings() == protocol("").settings()
    assert list(protocol("").settings()) == [
        "horizon",
        "eval_every",
        "eval_first",
        "early_stop",
        "checkpoints",
    ]
    for keys, message in {
        "threshold = 95": "less than 1",
        "early_stop = 1": "true, false, or an accuracy",
        "threshold = 0.995": "stop at an accuracy of 0.99, before",
    }.items():
        with pytest.raises(StudyError, match=message):
            protocol(keys)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("weight_decay = [0, 1.0]", "depth = [1, 2]", r"sweep: depth is not .* depths = \[1, 2\]"),
        ("weight_decay = [0, 1.0]", "seeds = [4]", r"seeds = \[4\]"),
        ("weight_decay = [0, 1.0]", "horizon = [10, 20]", "a group for each value"),
        ("learning_rate = 1e-4", "depth = 2", r"configs.gentle.* depths = \[2\]"),
    ],
)
def test_a_key_of_the_group_is_sent_to_its_place(read, old, new, message):
    with pytest.raises(StudyError, match=message):
        read(RATES.replace(old, new))
