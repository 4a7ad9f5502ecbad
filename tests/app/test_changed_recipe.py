import shutil

import pytest
from data.helpers import write_video

import soundsight
from soundsight import SoundsightError


def test_an_edited_recipe_gives_a_new_model_and_index_from_the_same_store(tmp_path, capsys):
    video, recipe = write_video(tmp_path / "footage/a.mp4"), tmp_path / "mine.toml"
    embeddings = []
    for size in (96, 64):
        capsys.readouterr()
        recipe.write_text(f'extends = "scratch"\narchitecture.inputs.picture_size = {size}')
        run = soundsight.run(video, tmp_path / "out", recipe=recipe, workers=1)
        assert run.model.inputs.picture_size == soundsight.open_index(run.folder).model.inputs.picture_size == size
        embeddings.append(run.index.vectors("a.mp4", "frames").embeddings.clone())
    assert "store is up to date" in capsys.readouterr().err
    assert not embeddings[0].equal(embeddings[1])


def test_a_model_that_has_learned_is_neither_reused_nor_lost_for_a_recipe_of_its_name(
    scene_model, scene_store, tmp_path
):
    folder, recipe = shutil.copytree(scene_model.folder, tmp_path / "model"), tmp_path / "scratch.toml"
    recipe.write_text('extends = "scratch"\nschedule.learning_rate = 1e-3')
    with pytest.raises(SoundsightError, match=r"another version of the recipe.*--retrain"):
        soundsight.train(scene_store, folder, recipe=recipe, steps=250, batch_size=32)
    assert soundsight.load(folder).card == scene_model.card
