import json
from types import SimpleNamespace

import pytest
from helpers import class_files, metrics, write_tree

from dogs_cats import load_config
from dogs_cats.config import Config, Phase
from dogs_cats.models.backbone import Backbone
from dogs_cats.models.model import Model
from dogs_cats.training import defaults
from dogs_cats.training.engines.engine import engine_params


def chosen(*overrides, images=720, devices=1):
    return defaults.chosen(load_config("finetune", overrides), images, devices).phases[-1]


@pytest.mark.parametrize(
    ("overrides", "wanted"),
    [
        ([], ("stage2", 6, 1e-3, 176)),
        (["phases.0.image_size=128"], ("stage2", 6, 1e-3, 96)),
        (["phases.0.image_size=96"], ("stage2", 6, 1e-3, 96)),
        (["phases.1.min_crop_area=null"], ("stage2", 6, 1e-3, 224)),
        (["phases.1.train=all", "phases.1.train_image_size=null"], ("all", 6, 1e-3, 224)),
        (["phases.1.gentle=true"], ("stage3", 1, 2e-4, 224)),
        (["model.weights=someone/resnet50"], ("all", 12, 2e-4, 224)),
        (["model.name=dinov2_small"], ("all", 12, 1e-5, 224)),
        (["model.weights=null", "phases.1.gentle=true"], ("all", 30, 2e-3, 224)),
    ],
)
def test_only_a_published_resnet_gets_the_short_recipe(overrides, wanted):
    phase = chosen(*overrides)
    assert (phase.train, phase.epochs, phase.learning_rate, phase.training_size) == wanted


def test_photos_that_must_stay_whole_are_not_shrunk():
    phase = defaults.chosen(load_config("finetune"), 720, 1, {"min_crop_area": None}).phases[1]
    assert phase.training_size == 224


@pytest.mark.parametrize("preset", ["finetune", "kaggle_finetune"])
def test_a_preset_goes_on_with_the_settings_that_a_released_run_saved(preset):
    content = defaults.chosen(load_config(preset), 720, 1).as_dict()
    content["phases"][1] |= {"train": "all", "epochs": 2.0, "learning_rate": 1e-4}
    del content["phases"][1]["gentle"], content["phases"][1]["train_image_size"]
    saved = Config.model_validate(content)
    resumed = defaults.chosen(defaults.as_saved(load_config(preset), saved), 720, 1)
    assert resumed.as_dict() == saved.as_dict()


def test_pretrained_weights_are_moved_gently_and_random_ones_briskly():
    gentle, brisk = chosen("model.name=mobilenet_v3_large"), chosen("model.weights=null")
    assert (gentle.freeze_batch_norm, gentle.learning_rate, gentle.interpolation) == (
        True,
        2e-4,
        "bicubic",
    )
    assert (brisk.freeze_batch_norm, brisk.learning_rate, brisk.epochs) == (False, 2e-3, 30)


@pytest.mark.parametrize(
    ("images", "devices", "wanted"),
    [
        (9, 2, (20, 8)),
        (720, 1, (12, 16)),
        (720, 3, (12, 15)),
        (5000, 1, (5, 32)),
        (22_500, 8, (3, 64)),
    ],
)
def test_length_and_batch_size_follow_the_images_and_divide_among_the_devices(
    images, devices, wanted
):
    phase = chosen("model.name=mobilenet_v3_large", images=images, devices=devices)
    assert (phase.epochs, phase.batch_size) == wanted


def test_what_is_set_is_kept_even_at_its_plain_default():
    plain = Phase(train="all")
    given = [
        f"phases.1.{key}={json.dumps(getattr(plain, key))}" for key in ("train", *Phase.CHOSEN)
    ]
    assert chosen(*given) == plain
    changed = {
        key for key, value in chosen("phases.0.image_size=128") if value != getattr(plain, key)
    }
    assert changed == {"train", *Phase.CHOSEN} - {"eval_crop_fraction", "min_crop_area", "flip"}


def test_a_gradient_phase_sees_images_as_the_phase_before_it_did():
    phase = chosen("phases.0.image_size=96", "phases.0.eval_crop_fraction=null")
    assert (phase.image_size, phase.eval_crop_fraction) == (96, None)


def test_a_run_that_has_begun_keeps_its_candidates():
    earlier = load_config("auto", ["model.candidates=[resnet34]"])
    assert defaults.as_saved(load_config("auto"), earlier).as_dict() == earlier.as_dict()


@pytest.mark.long
def test_the_preset_saves_its_choices_and_resumes_with_them_on_other_devices(
    command, trained, tmp_path
):
    source, run = write_tree(tmp_path / "in", class_files("a", "b", count=9)), tmp_path / "run"
    words = ("train", "--config", "finetune", f"data.source={source}", f"model_dir={run}")
    words += ("model.name=cifar_resnet8", f"model.weights={trained}", "phases.0.image_size=16")
    assert "epochs=20" in command(*words, "max_train_steps=2", "runtime.num_gpus=0").err
    assert command(*words, "runtime.num_gpus=0", "runtime.cpu_devices=2").status == 0
    saved = load_config(run / "config.yaml").phases[1]
    assert (saved.image_size, saved.epochs, saved.batch_size) == (16, 20, 16)
    assert [line["step"] for line in metrics(run, "validation")] == [0, 7, 14, 20]


@pytest.mark.parametrize(("name", "rate"), [("cifar_resnet8", 2e-3), ("dinov2_small", 3e-4)])
def test_the_model_that_auto_chose_gets_its_own_rate(name, rate):
    candidates = "[{name: cifar_resnet8, weights: null}, {name: dinov2_small, weights: null}]"
    config = load_config("auto", [f"model.candidates={candidates}", "phases.1={train: all}"])
    params = engine_params(
        defaults.chosen(config, 720, 1),
        1,
        None,
        Model(Backbone.named(name), {}),
        SimpleNamespace(number_format="float32", xla=False, tiled=False),
    )
    assert params["phase"].learning_rate == rate
