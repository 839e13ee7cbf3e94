import io
import json
import platform
import re
import shutil

import numpy as np
import pytest
from helpers import (
    HEAD,
    cartoon,
    encoded,
    finish,
    python,
    rows,
    spawn,
    summary,
    write_tfrecord,
    write_tree,
    zipped,
)
from PIL import Image

from dogs_cats import UserError, load_run
from dogs_cats.inference import trained as opened
from dogs_cats.sources.files import cartoons


@pytest.fixture(scope="module")
def model(trained):
    return load_run(trained)


@pytest.mark.long
def test_evaluate_and_submit_repeat_the_run_even_after_the_cache_is_deleted(
    train, command, tmp_path, cache
):
    run = tmp_path / "猫 run [1]"
    train(HEAD, f"model_dir={run}")
    shutil.rmtree(cache)
    found, wanted = json.loads(command("evaluate", run, "--json").out), summary(run)["validation"]
    assert {key: found[key] for key in wanted} == pytest.approx(wanted)
    command("submit", run, "--out", tmp_path / "s.csv")
    assert rows(tmp_path / "s.csv") == rows(run / "submission.csv")


def test_predict_sees_an_image_exactly_as_training_does(trained, command):
    printed = command("predict", trained, cartoons.download("800")).out
    heading, *body = [line.split(",") for line in printed.splitlines()]
    assert heading == ["file", "label", "cat", "dog"] and len(body) == 880
    predicted = {row[0].rpartition("/")[2][:-4]: float(row[3]) for row in body}
    for key, wanted in rows(trained / "submission.csv")[1:]:
        assert predicted[key] == pytest.approx(float(wanted), abs=1e-5)


def test_a_copied_run_predicts_files_folders_and_archives_past_a_bad_file(
    trained, command, tmp_path, cache, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained, "copy", ignore=shutil.ignore_patterns("checkpoints"))
    cat, dog = encoded(cartoon(False, 0)), encoded(cartoon(True, 0), "png")
    write_tree(
        tmp_path,
        {
            "=a.jpg": cat,
            "d/2.png": dog,
            "d/10.jpg": cat,
            "d/3.jpg": b"",
            "z.zip": zipped({"x/1.jpg": dog}),
        },
    )
    result = command("predict", "copy", "=a.jpg", "d", "z.zip", "--out", "p.csv")
    assert result.status == 0 and "d/3.jpg: empty file" in result.err
    wanted = [["'=a.jpg", "cat"], ["d/2.png", "dog"], ["d/10.jpg", "cat"], ["z.zip/x/1.jpg", "dog"]]
    assert [row[:2] for row in rows("p.csv")[1:]] == wanted
    assert command("predict", "copy", "d/3.jpg").status == 2


def test_predict_prints_a_table_on_a_terminal_with_names_as_text(
    trained, command, tmp_path, monkeypatch
):
    write_tree(tmp_path, {"\x1b[31m.jpg": encoded(cartoon(True, 0))})
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    heading, row = command("predict", trained, tmp_path).out.splitlines()
    assert heading.split() == ["file", "label", "cat", "dog"]
    assert row.split()[:2] == [f"{tmp_path}/\\x1b[31m.jpg", "dog"]


def test_prediction_reads_only_a_little_ahead(model):
    data, read = encoded(cartoon(True, 0)), []
    endless = ((str(n), lambda: read.append(1) or data) for n in range(10**9))
    next(opened.predict_each(model, endless))
    assert len(read) <= 128


def test_the_api_takes_paths_bytes_pillow_images_and_arrays(model, tmp_path):
    image = cartoon(True, 1)
    image.save(path := tmp_path / "a.png")
    forms = [path, str(path), path.read_bytes(), image, np.asarray(image), image.convert("RGBA")]
    predicted = model.predict(forms)
    assert predicted.shape == (6, 2) and predicted[0, model.classes.index("dog")] > 0.5
    np.testing.assert_allclose(predicted, np.tile(model.predict(image), (6, 1)), atol=1e-6)
    np.testing.assert_allclose(model.predict(np.stack([image, image])), predicted[:2], atol=1e-6)
    exif = Image.Exif()
    exif[0x0112] = 3
    turned = Image.open(io.BytesIO(encoded(image.rotate(180), "png", exif=exif)))
    np.testing.assert_allclose(model.predict(turned), predicted[:1], atol=1e-6)
    with pytest.raises(UserError, match="uint8"):
        model.predict(np.zeros((8, 8, 3)))
    with pytest.raises(UserError, match="Image 1 is unreadable: not an image"):
        model.predict([image, b"text"])


@pytest.mark.long
def test_importing_takes_over_neither_logging_nor_signals():
    code = """
import logging, signal, sys
before = list(map(signal.getsignal, signal.valid_signals()))
from dogs_cats import *
unchanged = before == list(map(signal.getsignal, signal.valid_signals()))
print(logging.root.handlers, unchanged, "tensorflow" in sys.modules)
"""
    assert python(code).out == "[] True False\n"


def test_evaluate_matches_classes_by_name(model, tmp_path):
    pictures = [cartoon(True, n) for n in range(6)]
    write_tree(
        tmp_path, {f"Dogs/{n}.png": encoded(image, "png") for n, image in enumerate(pictures)}
    )
    scores = model.evaluate(tmp_path)
    assert scores.count == 6
    assert scores.log_loss == pytest.approx(-np.log(model.predict(pictures)[:, 1]).mean(), abs=1e-5)
    with pytest.raises(UserError, match="classes that the run does not: fox"):
        model.evaluate(write_tree(tmp_path / "wild", {"fox/1.jpg": encoded(pictures[0])}))


def test_evaluate_scores_records_that_name_no_classes_once_told_their_order(
    trained, command, tmp_path
):
    examples = ({"image": encoded(cartoon(n % 2, n)), "label": 1 - n % 2} for n in range(10))
    path = write_tfrecord(tmp_path / "a.tfrec", examples)
    assert "data.classes" in command("evaluate", trained, path).err
    scores = json.loads(command("evaluate", trained, path, "data.classes=[dog,cat]", "--json").out)
    assert scores["accuracy"] >= 0.9


@pytest.mark.long
def test_compare_tells_runs_apart(trained, train, command, tmp_path):
    weak = tmp_path / "run"
    train(HEAD, "data.source=drawn:800")
    printed = command("compare", trained, weak, trained).out
    assert "phases.0.image_size" in printed and "seed" not in printed
    assert f"{weak} against {trained}: worse, beyond noise" in printed
    assert f"{trained} against {trained}: within noise" in printed


def test_a_folder_that_is_no_run_is_named(command, tmp_path):
    result = command("evaluate", tmp_path)
    assert (result.status, "is not a run folder" in result.err) == (2, True)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs oneDNN")
@pytest.mark.long
def test_one_photo_alone_avoids_the_slow_convolution_of_cpus_without_avx_512(trained, tmp_path):
    photo = write_tree(tmp_path, {"a.jpg": encoded(cartoon(1, 0))}) / "a.jpg"
    older_cpu = {"ONEDNN_VERBOSE": "1", "ONEDNN_MAX_CPU_ISA": "AVX2", "CUDA_VISIBLE_DEVICES": "-1"}
    result = finish(spawn("predict", trained, photo, **older_cpu))
    kernels = set(re.findall(r"exec,cpu,convolution,(\w+)", result.out))
    assert result.status == 0 and kernels and "ref" not in kernels
