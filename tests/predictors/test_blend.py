import json

import numpy as np
import pytest
from helpers import HEAD, cartoon, class_files, encoded, rows, tiny_config, write_tree
from scipy.special import softmax

from dogs_cats import UserError, load_run, train_and_evaluate
from dogs_cats.predictors import blend
from dogs_cats.predictors.tensorflow_runner import TensorFlowRunner
from dogs_cats.runs import remembering
from dogs_cats.runs.folder import RunFolder
from dogs_cats.tasks.one_label import OneLabel

PICTURES = [cartoon(n % 2, n) for n in range(1, 7)]


@pytest.fixture(scope="module")
def weak(tmp_path_factory):
    """Of another architecture than `trained`, on the same images."""
    folder = tmp_path_factory.mktemp("weak")
    settings = (HEAD, "data.source=drawn:800", "model.name=cifar_resnet8_v2")
    train_and_evaluate(tiny_config(folder, *settings))
    return folder


def test_a_blend_is_the_calibrated_mean_of_log_probabilities_and_gives_its_scores(trained, weak):
    both, alone = load_run(trained, weak), [load_run(run) for run in (trained, weak)]
    scale = blend.fit(
        [remembering.fair_predictions(RunFolder(run)) for run in (trained, weak)],
        OneLabel(("cat", "dog")),
    ).scale
    assert scale > 1.1  # the mean of a sure run and an unsure one is too modest
    mean = np.mean([np.log(run.predict(PICTURES)) for run in alone], axis=0)
    wanted = softmax(scale * mean, axis=1).clip(0.001, 0.999)
    np.testing.assert_allclose(both.predict(PICTURES), wanted, atol=1e-5)
    assert [each.log_loss for each in both.blend_scores.alone] == pytest.approx(
        [run.evaluate().log_loss for run in alone]
    )
    assert both.blend_scores.blended.count == 80 and alone[0].blend_scores is None


@pytest.mark.long
def test_every_command_gives_a_blend_the_same_probabilities(trained, weak, command, tmp_path):
    names = [f"{('cat', 'dog')[n % 2]}/{n}.png" for n in range(1, 7)]
    files = {name: encoded(image, "png") for name, image in zip(names, PICTURES, strict=True)}
    source, wanted = (
        write_tree(tmp_path / "new", files),
        load_run([trained, weak]).predict(PICTURES),
    )
    result = command("submit", trained, weak, "--source", source, "--out", tmp_path / "s.csv")
    assert "On 80 held-out images the blend's log loss is" in result.err
    command("predict", trained, weak, *(source / n for n in names), "--out", tmp_path / "p.csv")
    for name in ("s.csv", "p.csv"):
        found = [float(row[-1]) for row in rows(tmp_path / name)[1:]]
        assert found == pytest.approx(wanted[:, 1], abs=1e-5)
    scores = json.loads(command("evaluate", trained, weak, source, "--json").out)
    assert scores["log_loss"] == pytest.approx(
        -np.log(wanted[range(6), [1, 0] * 3]).mean(), abs=1e-5
    )
    assert json.loads(command("evaluate", trained, weak, "--json").out)["count"] == 80


@pytest.mark.long
def test_folds_on_one_backbone_share_a_forward_pass_and_are_scored_out_of_fold(
    train, tmp_path, monkeypatch
):
    runs = [tmp_path / str(fold) for fold in range(2)]
    for run in runs:
        train(HEAD, f"data.fold={run.name}", f"model_dir={run}")
    passes, forward = [], TensorFlowRunner.features
    monkeypatch.setattr(
        TensorFlowRunner, "features", lambda *given: passes.append(1) or forward(*given)
    )
    both = load_run(runs)
    both.predict(PICTURES)
    assert (len(passes), both.evaluate().count) == (1, 72)


@pytest.mark.long
def test_runs_that_cannot_be_blended_or_scored_together_say_why(trained, train, tmp_path):
    train(HEAD, f"data.source={write_tree(tmp_path / 'ab', class_files('a', 'b'))}")
    with pytest.raises(UserError, match="same classes"):
        load_run(trained, tmp_path / "run")
    train(
        HEAD, f"data.source={write_tree(tmp_path / 'pets', class_files('cat', 'dog'))}", "--restart"
    )
    with pytest.raises(UserError, match="too few held-out images"):
        load_run(trained, tmp_path / "run").evaluate()
