"""The settings that a command takes from the run that it goes on with."""

from dogs_cats import load_config
from dogs_cats.training import defaults, run_config


def test_a_run_keeps_its_candidates_when_the_default_ones_change():
    saved = load_config("auto", ["model.candidates=[resnet18]"])
    asked = run_config.with_absolute_paths(load_config("auto"))
    assert defaults.as_saved(asked, saved).model.candidates == saved.model.candidates
    assert asked.model.model_fields_set == {"name"}
