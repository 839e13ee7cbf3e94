import numpy as np
import pytest
import tensorflow as tf
from helpers import convert, encoded, picture, write_tfrecord, write_tree
from PIL import Image

from dogs_cats.config import Phase, Runtime
from dogs_cats.data import augmentation, device_resize
from dogs_cats.data.dataset import input_fn


def numbered(n):
    """Any crop of it still shows its number."""
    return encoded(Image.new("RGB", (12, 9), (n % 256, n // 256, 0)), "png")


def numbers(images):
    return (images[:, 0, 0, 0] + 256 * images[:, 0, 0, 1].astype(int)).tolist()


def params_for(records, **changes):
    return {
        "records": records,
        "phase": Phase(image_size=8),
        "runtime": Runtime(),
        "seed": 0,
        "batch_size": 10,
    } | changes


def stream(records, count, context=None, **changes):
    batches = input_fn("train", params_for(records, **changes), context).unbatch().batch(count)
    return next(iter(batches))[0]["image"].numpy()


@pytest.fixture(scope="module")
def drawings():
    return convert("drawn:600")


def test_the_stream_depends_on_seed_and_position_alone(drawings):
    whole = stream(drawings, 700)
    tf.random.set_seed(5)
    threads = Runtime(num_readers=1, num_preprocessing_threads=7)
    assert np.array_equal(
        stream(drawings, 200, position=497, batch_size=7, runtime=threads), whole[497:697]
    )
    assert np.array_equal(stream(drawings, 50, position=600), whole[600:650])
    assert not np.array_equal(stream(drawings, 10, seed=1), whole[:10])


@pytest.mark.long
def test_each_host_reads_its_own_part_of_every_batch(drawings):
    whole = stream(drawings, 30, position=3).reshape(3, 2, 5, -1)
    for host in (0, 1):
        part = stream(drawings, 15, tf.distribute.InputContext(2, host, 2), position=3)
        assert np.array_equal(part.reshape(3, 5, -1), whole[:, host])


@pytest.mark.long
def test_gfile_glob_crash_1024_shards_with_2_readers_and_16_threads_give_each_record_once_an_epoch(
    tmp_path, monkeypatch
):
    for n in range(1024):
        write_tfrecord(
            tmp_path / f"train-{n:05}-of-01024",
            [{"image/encoded": numbered(n), "image/class/label": n % 2}],
        )
    monkeypatch.setattr("dogs_cats.data.records.IMAGES_PER_SHARD", 1)
    records = convert(f"{tmp_path}/train-*-of-01024", validation_fraction=0)
    assert len(records.splits["train"].files) == 1024
    seen = numbers(
        stream(records, 2048, runtime=Runtime(num_readers=2, num_preprocessing_threads=16))
    )
    assert sorted(seen[:1024]) == sorted(seen[1024:]) == list(range(1024))
    assert seen[:1024] != seen[1024:]


def test_evaluation_sees_every_example_once_with_its_name_and_pads_the_rest(tmp_path):
    files = {f"{'ab'[n % 2]}/{n}.png": numbered(n) for n in range(23)}
    records = convert(write_tree(tmp_path, files), validation_fraction=0)
    seen = []
    for features, labels in input_fn(
        "eval", params_for(records, split="train")
    ).as_numpy_iterator():
        assert features["image"].shape == (10, 8, 8, 3)
        real = features["mask"]
        seen += zip(
            features["filename"][real], numbers(features["image"][real]), labels[real], strict=True
        )
    assert sorted(seen) == sorted((name.encode(), n, n % 2) for n, name in enumerate(files))


def test_the_centre_crop_matches_pillows():
    image = picture(0, (120, 80))
    wanted = np.asarray(
        image.crop((20, 0, 100, 80)).resize((32, 32), Image.Resampling.BICUBIC), int
    )
    ours = augmentation.centre_image(tf.constant(encoded(image, "png")), 32, 1.0)
    assert np.abs(ours.numpy() - wanted).max() <= 1


@pytest.mark.parametrize("side", [200, 90, 40, 20, 8])
@pytest.mark.parametrize("kind", ["jpeg", "png"])
def test_a_training_crop_shows_its_box_at_every_decoder_scale(side, kind):
    image = picture(0, (401, 303))
    wanted = np.asarray(image.crop((161, 83, 401, 303)).resize((side, side)), int)
    ours = augmentation.quick_crop(tf.constant(encoded(image, kind)), (83, 161, 220, 240), side)
    assert np.abs(ours.numpy() - wanted).mean() < 4


@pytest.mark.parametrize(("height", "width"), [(300, 400), (1, 1), (2, 900)])
def test_random_crops_stay_inside_the_image(height, width):
    draws = np.random.default_rng(0).random((60, 4), np.float32)
    boxes = np.array([augmentation.random_box(height, width, 0.35, each) for each in draws])
    assert (boxes[:, :2] >= 0).all() and (boxes[:, 2:] >= 1).all()
    assert (boxes[:, :2] + boxes[:, 2:] <= (height, width)).all()
    if height == 300:
        areas = boxes[:, 2] * boxes[:, 3] / (height * width)
        assert 0.34 < areas.min() < 0.45 and areas.max() > 0.8


@pytest.mark.long
def test_bicubic_interpolation_smooths_the_fine_lines_that_bilinear_keeps(tmp_path):
    lines = encoded(Image.fromarray(np.tile(np.uint8([0, 255]), (60, 30))).convert("RGB"))
    records = convert(
        write_tree(tmp_path, {f"{name}/0.jpg": lines + name.encode() for name in "ab"}),
        validation_fraction=0,
    )
    bilinear, bicubic = (
        stream(records, 10, phase=Phase(image_size=32, min_crop_area=1, interpolation=name)).std()
        for name in ("bilinear", "bicubic")
    )
    assert bicubic < bilinear / 2


@pytest.mark.parametrize("side", [300, 110, 60, 30, 16, 8])
@pytest.mark.parametrize("kind", ["jpeg", "png"])
def test_a_crop_resized_on_the_device_matches_pillows_at_every_decoder_scale(side, kind):
    image = picture(0, (401, 303))
    wanted = image.crop((161, 83, 401, 303)).resize((side, side), Image.Resampling.BICUBIC)
    one = device_resize.on_canvas(tf.constant(encoded(image, kind)), (83, 161, 220, 240), side)
    batch = {name: tf.stack([value] * 2) for name, value in one.items()}
    plain, mirrored = device_resize.resize(batch | {"mirrored": tf.constant([False, True])}, side)
    errors = np.abs(plain.numpy() - np.asarray(wanted, int))
    assert errors.mean() < (0.5 if kind == "png" else 3)
    assert np.abs(mirrored.numpy()[:, ::-1] - plain.numpy().astype(int)).max() <= 1


def test_the_device_and_the_host_give_the_same_pixels_of_fine_detail(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (2, 60, 70, 3), np.uint8)
    files = {f"{'ab'[n]}/0.jpg": encoded(Image.fromarray(noise[n])) for n in (0, 1)}
    records = convert(write_tree(tmp_path, files), validation_fraction=0)
    phase = Phase(image_size=32, min_crop_area=0.1, interpolation="bicubic")
    params = params_for(records, phase=phase, batch_size=30, resize_on_device=True)
    features, _ = next(iter(input_fn("train", params)))
    on_host = stream(records, 30, phase=phase).astype(int)
    assert np.abs(device_resize.resize(features, 32).numpy() - on_host).max() <= 1


def test_crop_and_flip_are_settings(drawings):
    plain = stream(drawings, 40, phase=Phase(image_size=8, min_crop_area=None, flip=False))
    flipped = stream(drawings, 40, phase=Phase(image_size=8, min_crop_area=None))
    same, mirrored = (
        (flipped == other).all(axis=(1, 2, 3)) for other in (plain, plain[:, :, ::-1])
    )
    assert (same | mirrored).all() and 10 < mirrored.sum() < 30
    assert not np.array_equal(stream(drawings, 40, phase=Phase(image_size=8, flip=False)), plain)


@pytest.mark.long
@pytest.mark.parametrize("min_crop_area", [0.5, None])
def test_training_crops_may_be_smaller_than_what_evaluation_sees(drawings, min_crop_area):
    phase = Phase(image_size=12, train_image_size=8, min_crop_area=min_crop_area)
    assert stream(drawings, 2, phase=phase).shape == (2, 8, 8, 3)
    features, _ = next(iter(input_fn("eval", params_for(drawings, phase=phase))))
    assert features["image"].shape[1:] == (12, 12, 3)
