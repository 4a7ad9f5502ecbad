import pytest

from soundsight import SoundsightError
from soundsight.training.recipe import load_recipe
from soundsight.training.recipe_files import built_in_names


@pytest.mark.parametrize("name", built_in_names())
def test_built_in_recipes_are_valid_at_every_size(name):
    assert load_recipe(name.upper()).name == name
    assert load_recipe(name, hours=1e4, gpu=True).name == name


def test_scratch_grows_only_with_both_footage_and_compute():
    def width(**means):
        return load_recipe("scratch", **means).architecture.picture_layers[-1][0]

    assert width() == width(hours=1000, minutes=5) == width(hours=0.1, gpu=True) < width(hours=1000, gpu=True)


def test_a_file_changes_only_what_it_names(tmp_path):
    (tmp_path / "base.toml").write_text('\ufeffextends = "Scratch"\n[sampler]\nbatch_size = 7\n')
    (tmp_path / "mine.toml").write_text('extends = "base.toml"\nschedule.epochs = 3\n')
    mine, scratch = load_recipe(tmp_path / "mine.toml"), load_recipe("scratch")
    assert (mine.name, mine.sampler.batch_size, mine.schedule.epochs) == ("mine", 7, 3)
    assert (mine.architecture, mine.sampler.decoys) == (scratch.architecture, scratch.sampler.decoys)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "scratch"\nsampler.batchsize = 3', "sampler.batchsize"),
        ('extends = "scratch"\nsampler.batch_size = 1', "sampler.batch_size.*2"),
        ('extends = "mine.toml"', "extends itself"),
        ('extends = "nothing"', "no recipe"),
        ("what", "not TOML"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(SoundsightError, match=message):
        load_recipe(tmp_path / "mine.toml")
