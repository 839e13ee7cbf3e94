import numpy as np
import pytest
from helpers import drawn_files, one_of, plate, write_tree
from PIL import Image, ImageDraw, ImageOps

from dogs_cats import load_config
from dogs_cats.evaluation.folds import Folds
from dogs_cats.training import probing
from dogs_cats.training.heads.fitting import Sample

PHASES = "phases=[{train: head, image_size: 64}, {train: stage4, epochs: 1}]"
PRETRAINED = ("model.name=resnet18", "model.weights=imagenet", PHASES, "max_train_steps=1")


def arrow(number):
    """It points right for an even number, and left for an odd one."""
    x, y, *colour = np.random.default_rng(number).integers(0, [6, 6, 120, 120, 120]).tolist()
    image = Image.new("RGB", (64, 64), "white")
    pen = ImageDraw.Draw(image)
    pen.polygon([(x + 28, y + 14), (x + 46, y + 29), (x + 28, y + 44)], fill=tuple(colour))
    pen.rectangle((x + 12, y + 25, x + 28, y + 33), fill=tuple(colour))
    return ImageOps.mirror(image) if number % 2 else image


def chosen(run):
    head, tuning = load_config(run / "config.yaml").phases
    assert head.eval_crop_fraction == tuning.eval_crop_fraction
    return tuning.flip, tuning.min_crop_area, tuning.eval_crop_fraction


@pytest.mark.long
@pytest.mark.parametrize(
    ("draw", "settings", "wanted"),
    [
        (arrow, [], (False, 0.35, 1)),
        (plate, [], (True, None, None)),
        (plate, ["phases.1.min_crop_area=0.9", "phases.1.flip=false"], (False, 0.9, None)),
    ],
)
def test_what_would_hide_the_label_is_left_out_and_stays_so_on_resume(
    draw, settings, wanted, train, tmp_path
):
    source = write_tree(tmp_path / "in", drawn_files(draw, 80))
    words = (*PRETRAINED, f"data.source={source}", *settings)
    assert "Checking mirrors" in train(*words).err
    assert chosen(tmp_path / "run") == wanted
    if draw is plate and not settings:
        again = train(*words, "max_train_steps=2")
        assert again.status == 0 and "Checking mirrors" not in again.err
        assert chosen(tmp_path / "run") == wanted


@pytest.mark.long
def test_nothing_is_checked_with_random_weights_or_stated_keys(train, trained):
    stated = [f"phases.0.{key}=1" for key in ("min_crop_area", "eval_crop_fraction")]
    words = (f"model.weights={trained}", *stated, "phases.0.flip=true", "max_train_steps=1")
    for result in (train("max_train_steps=1"), train(*words, "--restart")):
        assert result.status == 0 and "Checking mirrors" not in result.err


def test_two_mirrored_classes_among_ten_are_found_and_noise_is_not():
    random, labels = np.random.default_rng(0), np.arange(300) % 10
    folds = Folds.of_groups(np.arange(300) // 10, 5)
    sample = Sample(None, labels, folds, one_of(10), np.zeros(300, bool))

    def features(shown):
        return (np.eye(10)[shown] + random.normal(0, 0.2, (300, 10))).astype(np.float32)

    swapped = np.where((labels < 2) & (random.random(300) < 0.5), 1 - labels, labels)
    assert probing._is_worse(features(swapped), features(labels), sample)
    assert not probing._is_worse(features(labels), features(labels), sample)
