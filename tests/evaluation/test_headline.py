import html
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import HEAD, class_files, jpeg, one_of, summary, write_tree

from dogs_cats.evaluation.headline import beats_prior
from dogs_cats.tasks import class_weights

TRAIN = class_files("train/a", "train/b", count=20)
TEST = class_files("test/a", "test/b", count=20)


@pytest.mark.long
@pytest.mark.parametrize(
    ("files", "phases", "split"),
    [
        (TRAIN, HEAD, "cross_validation"),
        (TRAIN, "phases.0.epochs=1", "validation"),
        (TRAIN | TEST, HEAD, "test"),
        (TRAIN | class_files("test/a", "test/b", count=3), HEAD, "cross_validation"),
        (TRAIN | class_files("test/a", count=40), HEAD, "cross_validation"),
        (
            TRAIN | TEST | {f"test/a/{n}.jpg": jpeg(f"train/a{n}") for n in range(15)},
            HEAD,
            "cross_validation",
        ),
    ],
    ids=[
        "head",
        "gradient",
        "test",
        "tiny test",
        "test of one class",
        "test that repeats training",
    ],
)
def test_the_terminal_and_the_report_lead_with_the_most_trustworthy_score(
    files, phases, split, train, tmp_path
):
    printed = train(f"data.source={write_tree(tmp_path / 'in', files)}", phases).out
    found = summary(tmp_path / "run")
    lead = found["headline"]
    assert lead["split"] == split and lead.items() >= found[split].items()
    low, high = lead["intervals"]["log_loss"]
    assert low < lead["log_loss"] < high
    page = html.unescape((tmp_path / "run" / "report.html").read_text())
    for top in ("\n".join(printed.splitlines()[:3]), page.partition("</section>")[0]):
        for part in (f"{lead['log_loss']:.4f}", f"{low:.4f} to {high:.4f}", lead["measured_on"]):
            assert part in top
    assert printed.count(" images)") == 1
    advice = "\n".join(found["advice"]).splitlines()
    assert all(line in printed and line in page for line in advice)


@pytest.mark.parametrize(("sureness", "beats"), [(0.7, True), (0.5, False)])
def test_a_model_with_class_weights_is_set_against_a_guess_with_them(sureness, beats):
    """One image in twenty is of the second class, so always naming the first is hard to beat."""
    labels = (np.arange(400) % 20 == 0).astype(int)
    probabilities = np.where(np.eye(2)[labels], sureness, 1 - sureness)
    held_out = SimpleNamespace(labels=labels, probabilities=probabilities, groups=np.arange(400))
    weights = class_weights.balanced(np.bincount(labels))
    assert beats_prior(one_of(2), held_out, labels, weights) == beats
    assert not beats_prior(one_of(2), held_out, labels)
