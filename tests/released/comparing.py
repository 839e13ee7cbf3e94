"""Comparing today's results with a release's."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from dogs_cats import load_config

# Another CPU rounds differently, and training lets that grow.
PREDICTING, TRAINING = 1e-4, 2e-3
# Of these keys of summary.json, only the presence is promised.
FREE_VALUES = {"advice", "device", "intervals", "measured_on", "seconds", "versions"}
FREE_VALUES |= {"beats_prior", "files", "file_sizes", "fingerprint", "table_checksums"}


def assert_holds(ours, theirs, tolerance=0.0, place=""):
    """`ours` has all that `theirs` has, with the same values. It may have more keys."""
    if place.endswith("/format_version"):  # new work is written in the newest format
        assert ours >= theirs, place
    elif isinstance(theirs, dict):
        assert not theirs.keys() - ours.keys(), place
        for key in theirs.keys() - FREE_VALUES:
            assert_holds(ours[key], theirs[key], tolerance, f"{place}/{key}")
    elif isinstance(theirs, list):
        assert len(ours) == len(theirs), place
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_holds(*pair, tolerance, f"{place}/{index}")
    elif isinstance(theirs, float):
        assert ours == pytest.approx(theirs, rel=tolerance, abs=tolerance), place
    else:
        assert ours == theirs, place


def assert_same_answers(ours, theirs, is_in_doubt):
    """A run in doubt promises nothing, so it is unsure of other images; see CHANGELOG.md."""
    if is_in_doubt:
        ours, theirs = (
            each | {"abstained": [reason == "unfamiliar" for reason in each["abstained"]]}
            for each in (ours, theirs)
        )
    assert_holds(ours, theirs, PREDICTING)


def assert_same_weights(run, released_run):
    """Of every model in the run, and in its folds."""
    models = list(released_run.rglob("*model.safetensors"))
    assert models
    for path in models:
        ours, theirs = load_file(run / path.relative_to(released_run)), load_file(path)
        assert ours.keys() == theirs.keys()
        for key, array in theirs.items():
            limit = TRAINING * max(1, np.abs(array).max())
            np.testing.assert_allclose(ours[key], array, atol=limit, err_msg=f"{path}: {key}")


def contents(folder, pattern="*"):
    return {path: path.read_bytes() for path in folder.rglob(pattern) if path.is_file()}


def without_siglip(settings):
    """The default candidates have gained it; see CHANGELOG.md."""
    if candidates := settings["model"].get("candidates"):
        settings["model"]["candidates"] = [c for c in candidates if c["name"] != "siglip2_base"]
    return settings


def released_preset(name):
    """With the settings that CHANGELOG.md gives for the longer recipe of earlier releases."""
    whole = ["phases.1.train=all"]
    earlier = {
        "finetune": whole,
        "kaggle_finetune": [*whole, "phases.1.epochs=2", "phases.1.learning_rate=1e-4"],
    }
    return load_config(name, earlier.get(name, []))
