"""What a config or a sweep keeps of the settings that it inherits."""

import pytest

from grokstore.study import StudyError, read_study

COSINE = 'schedule = "cosine"\nschedule_epochs = 10\nschedule_floor = 0.1'
ONE_HOT = 'model = "mlp"\nembedding = "one-hot"'
LINKS = ['base = "first"', 'parent = "first"\nbranch_epoch = 5']


@pytest.fixture
def configs(tmp_path):
    def configs(first, second, sweep="{}"):
        (tmp_path / "study.toml").write_text(
            f"[configs.first]\nmodulus = 10\n{first}\n[configs.second]\n{second}\n"
            f'[groups.g]\nconfigs = ["second"]\nsweep = {sweep}'
        )
        return list(read_study(tmp_path / "study.toml").groups["g"].configs.values())

    return configs


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(
    ("first", "second", "size"),
    [
        ("train_examples = 70", "train_fraction = 0.3", 30),
        ("train_examples = 70", "train_fraction = 0.5", 50),
        ("train_fraction = 0.5", "train_examples = 70", 70),
        ("train_fraction = 0.3", "train_examples = 70", 70),
        ("train_fraction = 0.5", "train_examples = 70\ntrain_fraction = 0.3", 70),
        ("train_fraction = 0.5", "train_examples = 0", 50),
    ],
)
def test_the_later_size_of_the_training_set_holds(configs, link, first, second, size):
    (config,) = configs(first, f"{link}\n{second}")
    assert config.train_size == size


def test_a_swept_size_holds(configs):
    swept = configs("train_examples = 70", LINKS[0], "{ train_fraction = [0.3, 0.5] }")
    assert [config.train_size for config in swept] == [30, 50]


@pytest.mark.parametrize("link", LINKS)
def test_a_schedule_can_be_switched_off(configs, link):
    (config,) = configs(COSINE, f'{link}\nschedule = "constant"')
    assert (config.schedule, config.schedule_epochs, config.schedule_floor) == ("constant", None, 0)
    swept = configs(COSINE, link, '{ schedule = ["constant", "linear"] }')
    assert [config.schedule_epochs for config in swept] == [None, 10]


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(
    ("first", "message"),
    [
        ("train_examples = 70\ntrain_fraction = 0.3", "train_fraction means nothing with train_examples"),
        (f"{ONE_HOT}\nwidth = 128", "width means nothing with an MLP that has no token table"),
    ],
)
def test_a_size_without_effect_is_refused_also_at_its_default(configs, link, first, message):
    with pytest.raises(StudyError, match=message):
        configs(first, link)


@pytest.mark.parametrize(("first", "second"), [("width = 128", ""), ("width = 64", "width = 128")])
def test_a_size_that_only_the_base_used_is_no_error(configs, first, second):
    (config,) = configs(first, f"{LINKS[0]}\n{ONE_HOT}\n{second}")
    assert config.embedding == "one-hot"
