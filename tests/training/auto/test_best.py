"""The steps after the second candidate, on tiny networks that stand in for the published ones."""

import math
import signal
from functools import partial

import numpy as np
import pytest
from helpers import results, summary

from dogs_cats import load_run
from dogs_cats.config import Pretrained
from dogs_cats.models import phrases, pretrained, published
from dogs_cats.training.auto import plans, search, steps
from dogs_cats.training.auto.plans import FirstStage, Member, Plan
from dogs_cats.training.auto.steps import Tried

pytestmark = pytest.mark.long
TINY = "{name: cifar_resnet8, weights: null}"
AUTO = (
    "model.name=auto",
    "model.weights=imagenet",
    f"model.candidates=[{TINY}, {TINY}, siglip2_base]",
    "data.validation_fraction=0",
    "phases=[{train: head, image_size: 32, frozen_precision: float32, c_values: [10], folds: 3}]",
)
FEW, MANY, BEST = "data.source=drawn:30", "data.source=drawn:120", "model.thorough=true"


@pytest.fixture
def downloads(monkeypatch):
    """Lists what a run asks for. In place of SigLIP, it gets a pretrained ResNet-18."""
    asked, initial_model = [], pretrained.initial_model

    def stand_in(choice, *rest):
        if choice.name == "siglip2_base":
            asked.append("images")
            choice = Pretrained(name="resnet18")
        return initial_model(choice, *rest)

    def of_classes(classes, descriptions):
        asked.append((tuple(classes), descriptions))
        return np.random.default_rng(0).normal(size=(len(classes), 512)).astype(np.float32)

    monkeypatch.setattr(pretrained, "initial_model", stand_in)
    monkeypatch.setattr(phrases, "of_classes", of_classes)
    return asked


@pytest.fixture
def auto(train, downloads, monkeypatch):
    monkeypatch.setattr(steps, "_LOSS_WORTH_FINE_TUNING", math.inf)  # it has tests of its own
    return partial(train, *AUTO)


def trials(run):
    return {each["model"]: each["verdict"] for each in summary(run)["choice"]["trials"]}


def test_few_labels_bring_siglip_and_the_class_names(auto, downloads, tmp_path):
    assert auto(FEW, "data.descriptions={cat: a drawn cat}").status == 0
    assert set(map(str, downloads)) == {"images", "(('cat', 'dog'), {'cat': 'a drawn cat'})"}
    chosen = summary(tmp_path / "run")["choice"]["chosen"]
    assert chosen.startswith("siglip2_base joined with cifar_resnet8")
    assert chosen.endswith("from the class names")
    assert load_run(tmp_path / "run").predict([np.zeros((32, 32, 3), np.uint8)]).shape == (1, 2)


def test_many_labels_download_neither(auto, downloads, tmp_path):
    assert auto(MANY).status == 0 and not downloads
    assert "large download" in trials(tmp_path / "run")["siglip2_base"]


def test_candidates_of_the_users_own_are_the_only_ones(auto, downloads):
    assert auto(FEW, BEST, f"model.candidates=[{TINY}, {TINY}]").status == 0 and not downloads


def test_without_a_network_it_goes_on_without_the_names(auto, monkeypatch, tmp_path):
    def offline(*_):
        raise published.DownloadError("could not download the text model")

    with monkeypatch.context() as patch:
        patch.setattr(phrases, "of_classes", offline)
        result = auto(FEW)
        assert result.status == 0 and "Going on without the class names" in result.err
        chosen = summary(tmp_path / "run")["choice"]["chosen"]
        assert "siglip2_base" in chosen and "names" not in chosen
        assert "already finished" in auto(FEW).err
    assert "trains anew" in auto(FEW).err
    assert "from the class names" in summary(tmp_path / "run")["choice"]["chosen"]


def test_best_joins_at_any_size_and_resumes_to_the_same_bytes(auto, tmp_path, monkeypatch):
    best = partial(auto, MANY, BEST, "model.time_budget_seconds=10000")
    best(f"model_dir={tmp_path / 'whole'}")
    assert any("joined" in each and "names" in each for each in trials(tmp_path / "whole"))
    assert "siglip2_base" in summary(tmp_path / "whole")["choice"]["chosen"]
    with monkeypatch.context() as patch:
        save = search.Job.save
        patch.setattr(search.Job, "save", lambda j: (save(j), signal.raise_signal(signal.SIGTERM)))
        assert best().status == 143
    assert "Trying" not in best().err
    assert results(tmp_path / "run") == results(tmp_path / "whole")


def test_more_time_tries_all_that_less_time_does(auto, tmp_path):
    tried = []
    for number, budget in enumerate(("0.01", "null", "10000")):
        auto(MANY, f"model.time_budget_seconds={budget}", f"model_dir={tmp_path / str(number)}")
        listed = trials(tmp_path / str(number)).items()
        tried.append([model for model, verdict in listed if not verdict.startswith("not tried")])
    least, usual, most = tried
    assert len(least) < len(usual) < len(most)
    assert usual[: len(least)] == least and most[: len(usual)] == usual


@pytest.mark.parametrize(
    ("candidate", "gain", "change", "wins"),
    [
        (0, 0.05, -0.06, True),
        (0, 0.05, -0.04, False),
        (1, 0.05, -0.04, True),  # a larger backbone has the benefit of the doubt
        (1, 0.05, 0.0, False),
        (0, -0.05, 0.04, True),
        (0, -0.05, 0.06, False),
    ],
)
def test_a_trial_must_save_its_steps_share_of_the_loss(candidate, gain, change, wins):
    rival = Tried(Plan((Member(0),)), "rival", np.ones(100))
    noise = np.resize([0.5, -0.5], 100)  # a standard error of 0.05
    tried = Tried(Plan((Member(candidate),)), "tried", 1 + change + noise, gain)
    assert (search.better(slice(None), rival, tried) is tried) == wins


def test_a_released_plan_is_read_as_it_was_meant():
    saved = {"candidate": 1, "cascade": True, "most_share": 0.3, "whole_photo": False}
    assert plans.restored(saved) == Plan((Member(1),), FirstStage(Member(0), 0.1, 0.3))
    alone = saved | {"cascade": False, "whole_photo": True, "squeezed": True, "larger": True}
    assert plans.restored(alone) == Plan((Member(1, whole=True, two_views=True, zoom=1.5),))
    assert plans.restored(saved | {"most_share": None}) is None
