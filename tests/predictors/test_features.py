import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest
from helpers import HEAD, class_files, jpeg, results, write_tree

from dogs_cats.config import Runtime, View
from dogs_cats.models.backbone import Backbone
from dogs_cats.models.model import Model, initial_weights, weight_shapes
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.feature_cache import FeatureCache
from dogs_cats.predictors.images import Images
from dogs_cats.predictors.tensorflow_runner import TensorFlowRunner
from dogs_cats.runtime import devices


@pytest.fixture
def computed(monkeypatch, cache):
    """Gives the number of images whose features went to the cache since it was last called."""
    digests, add = [], FeatureCache.add
    monkeypatch.setattr(FeatureCache, "add", lambda s, new: (add(s, new), digests.extend(new)))

    def count():
        found = len(digests)
        digests.clear()
        return found

    return count


def random_model(name, seed=0):
    return Model(Backbone.named(name), initial_weights(weight_shapes(name, 2), seed))


def extractor(**settings):
    return Extractor(devices.start(Runtime(num_gpus=0, **settings)))


def cacheable(*seeds):
    return replace(Images.loose([jpeg(seed) for seed in seeds]), title="train images", lasting=True)


@pytest.mark.long
def test_only_new_images_are_computed_and_the_result_is_that_of_an_empty_cache(
    train, computed, tmp_path, cache, monkeypatch
):
    source = write_tree(tmp_path / "in", class_files("train/a", "train/b", "test", count=20))
    settings = (HEAD, f"data.source={source}", "--restart")
    train(*settings, "runtime.inference_batch_size=7")
    assert computed() == 60
    write_tree(source, {"train/a/new.jpg": jpeg("new"), "train/a/copy.jpg": jpeg("new")})
    train(*settings, "data.split_seed=1")
    assert computed() == 1

    (source / "train/a/3.jpg").rename(source / "train/b/relabelled.jpg")
    write_tree(tmp_path, {"exclude.csv": "file\ntrain/a/4.jpg\n"})
    settings += ("data.fold=2", f"data.exclude={tmp_path / 'exclude.csv'}", "phases.0.c_values=[1]")
    with monkeypatch.context() as patch:
        patch.setattr(TensorFlowRunner, "features", lambda *_: pytest.fail("a forward pass"))
        train(*settings)
    from_cache = results(tmp_path / "run")
    assert len(list(cache.glob("features/*/*"))) == 4
    shutil.rmtree(cache / "features")
    train(*settings)
    assert (computed(), results(tmp_path / "run")) == (60, from_cache)


@pytest.mark.long
def test_a_stop_in_mid_extraction_keeps_what_was_computed(train, computed, monkeypatch):
    add = FeatureCache.add
    with monkeypatch.context() as patch:
        patch.setattr(
            FeatureCache, "add", lambda *given: (add(*given), signal.raise_signal(signal.SIGTERM))
        )
        assert train("data.source=drawn:400", HEAD).status == 143
    assert computed() == 128
    assert train("data.source=drawn:400", HEAD).status == 0
    assert computed() == 440 - 128


def test_other_weights_normalisation_view_or_arithmetic_share_nothing(computed):
    model, view, plain = random_model("cifar_resnet8"), View(size=16), extractor()
    grey = replace(model, backbone=replace(model.backbone, mean=(0.5, 0.5, 0.5)))
    found = [
        by.features(of, [seen], cacheable(1, 2), cached=True).tobytes()
        for by, of, seen in [
            (plain, model, view),
            (plain, random_model("cifar_resnet8", 1), view),
            (plain, grey, view),
            (plain, model, View(size=16, flip=True)),
            (plain, model, View(size=16, crop_fraction=None)),
            (extractor(precision="bfloat16"), model, view),
        ]
    ]
    assert (computed(), len(set(found))) == (12, 6)
    other_head = replace(model, weights=model.weights | {"fc.bias": np.ones(2, np.float32)})
    assert plain.features(other_head, [view], cacheable(1, 2), cached=True).tobytes() == found[0]
    assert computed() == 0


@pytest.mark.parametrize("damage", [lambda data: data[:40], lambda data: data[:-99] + bytes(99)])
def test_a_damaged_file_of_features_is_computed_again(damage, computed, cache):
    def features():
        model = random_model("cifar_resnet8")
        return extractor().features(model, [View(size=16)], cacheable(1, 2, 3), cached=True)

    wanted = features()
    (path,) = cache.glob("features/*/*")
    path.write_bytes(damage(path.read_bytes()))
    assert np.array_equal(features(), wanted) and np.array_equal(features(), wanted)
    assert computed() == 6


@pytest.mark.long
def test_an_image_has_the_same_bits_in_any_batch():
    model, views = random_model("resnet18"), [View(size=112)]  # some layers use Winograd's method
    together = extractor(inference_batch_size=16).features(
        model, views, cacheable(*range(9)), False
    )
    for settings in ({"inference_batch_size": 1}, {"inference_batch_size": 3, "cpu_devices": 2}):
        apart = extractor(**settings).features(model, views, cacheable(7, 2, 5, 0), False)
        assert np.array_equal(apart, together[[7, 2, 5, 0]])
