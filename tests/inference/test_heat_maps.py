"""Heat maps must find a planted mark, wherever it lies and whichever model answers."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import encoded, write_tree
from PIL import Image
from tiny_siglip import tiny_siglip  # noqa: F401

from dogs_cats import UserError, fit, load_run
from dogs_cats.config import Pretrained, Runtime, View
from dogs_cats.inference.heat_maps import Explainer
from dogs_cats.models.architectures import convnext
from dogs_cats.models.arithmetic import unit_length
from dogs_cats.models.backbone import Backbone
from dogs_cats.models.model import Model, initial_weights, weight_shapes
from dogs_cats.models.pretrained import initial_model
from dogs_cats.predictors import places
from dogs_cats.predictors.blend import Blend
from dogs_cats.predictors.cascade import Cascade, Gate
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.predictors.images import Images
from dogs_cats.predictors.joined import Joined
from dogs_cats.predictors.loading import start_extractor
from dogs_cats.tasks import findings
from dogs_cats.tasks.grade import Grade
from dogs_cats.tasks.number import Number
from dogs_cats.tasks.one_label import OneLabel
from dogs_cats.tasks.several_labels import SeveralLabels

TASK = OneLabel(("defect", "good"))
WIDTH, HEIGHT, MARK = 192, 128, 28
CORNERS = [(56, 24), (136, 24), (56, 104), (136, 104)]  # of the centre square
RED, BLUE = (255, 0, 0), (0, 0, 255)


def part(seed, *marks):
    """A grey part. Each mark is x, y and a colour."""
    random = np.random.default_rng(seed)
    pixels = random.normal(random.uniform(68, 72), 4, (HEIGHT, WIDTH, 3)).astype(np.uint8)
    for x, y, colour in marks:
        pixels[y - MARK // 2 : y + MARK // 2, x - MARK // 2 : x + MARK // 2] = colour
    return encoded(Image.fromarray(pixels), quality=95)


def anywhere(seed, colour=RED):
    return (*np.random.default_rng(seed).integers((50, 18), (142, 110)), colour)


MARKED = Images.loose([part(100 + n, (*at, RED)) for n, at in enumerate(CORNERS)])
GOOD = Images.loose([part(200), part(201)])


@pytest.fixture(scope="module")
def extractor():
    return start_extractor(Runtime())


def untrained(name, seed=0):
    return Model(Backbone.named(name), initial_weights(weight_shapes(name, 2), seed))


def taught(model, extractor, views, frozen_format="float32"):
    """With a head that points from the mean good part to the mean defective one."""
    model, count = model.with_head({}), 10
    photos = [part(n, anywhere(n)) for n in range(count)] + [part(n) for n in range(count)]
    features = extractor.features(model, views, Images.loose(photos), False, frozen_format)
    defect, good = unit_length(features).reshape(2, count, -1).mean(axis=1)
    kernel = 6 * (defect - good) / np.sum((defect - good) ** 2)
    bias = -kernel @ (defect + good) / 2
    head = {"fc.weight": np.stack([kernel, -kernel]), "fc.bias": np.array([bias, -bias])}
    model = model.with_head(head)
    return Classifier(model, TASK, True, (0.5, 0.5), views, 1.0, True, {}, None, frozen_format)


def heats(predictor, extractor, images):
    maps = Explainer(predictor, extractor).maps(images, [None] * len(images))
    return [each.heat for each in maps]


def distance(heat, at):
    y, x = np.unravel_index(heat.argmax(), heat.shape)
    return max(abs(x - at[0]), abs(y - at[1]))


def assert_finds_marks(predictor, extractor):
    for heat, at in zip(heats(predictor, extractor, MARKED), CORNERS, strict=True):
        assert heat.shape == (HEIGHT, WIDTH)
        assert distance(heat, at) <= MARK
        assert heat.max() > 0.2
    assert max(heat.max() for heat in heats(predictor, extractor, GOOD)) < 0.05


@pytest.fixture(scope="module")
def small(extractor):
    return taught(untrained("cifar_resnet8"), extractor, (View(size=32),))


def blind(classifier):
    """It has no opinion of any photo."""
    head = {name: 0 * classifier.model.weights[name] for name in ("fc.weight", "fc.bias")}
    return replace(classifier, model=classifier.model.with_head(head))


@pytest.mark.long
@pytest.mark.usefixtures("tiny_transformer", "tiny_siglip")
@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("cifar_resnet8", 32),
        ("inception_v1", 192),
        ("mobilenet_v3_large", 192),
        ("convnext_tiny", 192),
        ("dinov2_small", 84),
        ("siglip2_base", 96),
    ],
)
def test_each_family_finds_the_mark(name, size, extractor, monkeypatch):
    monkeypatch.setattr(convnext, "_WIDTHS", (8, 16, 16, 32))
    monkeypatch.setattr(convnext, "_BLOCKS", (1, 1, 1, 1))
    model = untrained(name)
    for key, array in model.weights.items():
        if key.endswith(".gamma"):  # small at first, as in the papers
            array *= 0.1
        if array.ndim == 4 and name in ("inception_v1", "mobilenet_v3_large"):
            # Dozens of random kernels would smear the mark, so each keeps only its centre.
            side = array.shape[2]
            array *= side * np.pad([[1]], side // 2)
    assert_finds_marks(taught(model, extractor, (View(size=size),)), extractor)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["resnet18", "mobilenet_v3_large", "convnext_tiny", "dinov2_small", "vit_base", "siglip2_base"],
)
def test_each_published_backbone_finds_the_mark(name, extractor):
    model, _ = initial_model(Pretrained(name=name), TASK.classes, 0)
    size = {"dinov2_small": 112, "vit_base": 112, "siglip2_base": 112}.get(name, 160)
    assert_finds_marks(taught(model, extractor, (View(size=size),)), extractor)
    extractor.forget_all()


@pytest.mark.long
@pytest.mark.parametrize("frozen_format", ["float32", None])
def test_mirrored_and_cropped_views_are_laid_on_the_right_place(extractor, frozen_format):
    views = (View(size=32, flip=True), View(size=48, crop_fraction=None, flip=True))
    for own in (views[:1], views[1:], views):
        classifier = taught(untrained("cifar_resnet8"), extractor, own, frozen_format)
        assert_finds_marks(classifier, extractor)


def test_a_mark_outside_the_crop_is_not_claimed(small, extractor):
    (heat,) = heats(small, extractor, Images.loose([part(0, (15, 64, RED), (136, 24, RED))]))
    assert heat[:, :30].max() == 0 < heat[24, 136]


def test_a_cascade_is_explained_by_the_stage_that_answered(small, extractor):
    passes_all, passes_none = Gate(-1.0, 0.0, 1.0), Gate(9.0, 0.0, 1.0)
    assert_finds_marks(Cascade(blind(small), small, passes_all, True, TASK), extractor)
    assert_finds_marks(Cascade(small, blind(small), passes_none, True, TASK), extractor)
    for unused in (
        Cascade(blind(small), small, passes_none, True, TASK),
        Cascade(small, blind(small), passes_all, True, TASK),
    ):
        assert not np.any(heats(unused, extractor, MARKED))


@pytest.mark.long
def test_the_places_add_up_to_the_answer(tiny_transformer):
    extractor = start_extractor(Runtime())
    views = (View(size=84, crop_fraction=None), View(size=56, crop_fraction=None, flip=True))
    one, two = (
        replace(taught(untrained("dinov2_small", seed), extractor, views), scale=scale)
        for seed, scale in ((1, 0.2), (2, 0.3))
    )
    images = Images.loose([MARKED.read(0), MARKED.read(1), GOOD.read(0), part(5, (9, 9, BLUE))])
    middle = np.median(TASK.entropy(one.probabilities(images, extractor)))
    cascade = Cascade(one, two, Gate(middle, 0.1, 0.15), True, TASK)
    joined = Joined((one, two), 0.1, TASK)
    for predictor in (one, cascade, joined, Blend((cascade, joined), 0.8, TASK)):
        found = places.of_images(predictor, images, [(WIDTH, HEIGHT)] * 4, extractor)
        means = np.array([each.logits.mean(axis=(0, 1)) for each in found])
        wanted = np.diff(np.log(predictor.probabilities(images, extractor)))
        np.testing.assert_allclose(np.diff(means), wanted, atol=0.06)


def test_every_part_of_a_joined_model_or_a_blend_counts(small, extractor):
    assert_finds_marks(Joined((blind(small), small), 1.0, TASK), extractor)
    assert_finds_marks(Blend((blind(small), small), 2.0, TASK), extractor)


def test_a_backbone_with_one_place_is_refused(small, extractor):
    one_place = replace(small, model=untrained("inception_v1"))
    with pytest.raises(UserError, match="inception_v1 gives one vector"):
        Explainer(Joined((small, one_place), 1.0, TASK), extractor).require_maps(None)


@pytest.mark.parametrize(
    ("classes", "prior", "wanted"),
    [
        (("defect", "good"), (0.8, 0.2), "defect"),
        (("NOT_OK", "OK"), (0.5, 0.5), "NOT_OK"),
        (("abnormal", "normal"), (0.5, 0.5), "abnormal"),
        (("cracked", "uncracked"), (0.5, 0.5), "cracked"),
        (("melanoma", "nevus"), (0.2, 0.8), "melanoma"),
        (("0", "1"), (0.2, 0.8), "1"),
        (("cat", "dog"), (0.5, 0.5), "dog"),
    ],
)
def test_the_class_to_find_is_not_just_the_second(classes, prior, wanted):
    assert findings.to_find(OneLabel(classes), prior, {}) == wanted
    for name in classes:
        assert findings.to_find(OneLabel(classes, positive_class=name), prior, {}) == name


@pytest.mark.parametrize(
    ("task", "label", "shown"),
    [
        (SeveralLabels(("red", "other")), None, "red"),
        (SeveralLabels(("red", "other")), "red", "red"),
        (OneLabel(("other", "red", "third")), None, "red"),
        (Grade(("0", "1", "2")), None, "a grade above 0"),
        (Number(), None, "a higher number"),
    ],
)
def test_every_target_has_maps(task, label, shown, small, extractor):
    factors = {"red": 1.0, "1": 0.5, "2": 1.0, "value": 0.3}
    rows = np.array([factors.get(name, -1.0) for name in task.classes], np.float32)
    weights = small.model.weights
    head = {k: np.multiply.outer(rows, weights[k][0]) for k in ("fc.weight", "fc.bias")}
    classifier = replace(small, model=small.model.with_head(head), task=task)
    explainer = Explainer(classifier, extractor)
    for each, at in zip(explainer.maps(MARKED, [label] * 4), CORNERS, strict=True):
        assert (each.evidence_for, distance(each.heat, at) <= MARK) == (shown, True)
    good = explainer.maps(GOOD, ["red" if "red" in task.classes else None] * 2)
    assert max(each.heat.max() for each in good) < 0.2  # a low number is faint, but not dark


def test_a_good_part_among_several_defects_shows_the_likeliest_defect():
    task, logits = OneLabel(("dent", "good", "scratch")), np.array([[[-4.0, 3.0, -1.0]]])
    found = findings.of_places(task, logits, task.link(logits[0])[0], None)
    assert (found.name, found.evidence.max() < 0) == ("scratch", True)


@pytest.fixture(scope="module")
def run(tmp_path_factory, shared_cache):
    folder = tmp_path_factory.mktemp("parts")
    photos = {f"defect/{n}.jpg": part(n, anywhere(n)) for n in range(20)}
    write_tree(folder / "source", photos | {f"good/{n}.jpg": part(50 + n) for n in range(20)})
    phases = [{"train": "head", "image_size": 32}]
    fit(folder / "source", "demo", {"model_dir": str(folder / "run"), "phases": phases})
    return folder / "run"


@pytest.mark.long
def test_predict_saves_a_map_for_each_photo_and_never_reads_them(run, command, tmp_path):
    photos, maps = tmp_path / "photos", tmp_path / "photos" / "maps"
    given = {"a/1.jpg": MARKED.read(1), "a/1.jpeg": GOOD.read(0), "b/1.jpg": GOOD.read(1)}
    write_tree(photos, given | {"b/broken.jpg": b"no photo"})
    plain = command("predict", run, photos)
    for _ in range(2):
        result = command("predict", run, photos, "--explain", maps)
        assert (result.status, result.out) == (0, plain.out), result.err
        assert "evidence for defect" in result.err
        assert {path.name for path in maps.glob("*.png")} == {"a_1.png", "a_1 (2).png", "b_1.png"}
    marked, good = load_run(run).explain([photos / "a/1.jpg", photos / "b/1.jpg"])
    assert distance(marked.heat, CORNERS[1]) <= MARK
    assert good.heat.max() < 0.05 < 0.3 < marked.heat.max()
    np.testing.assert_array_equal(Image.open(maps / "a_1 (2).png"), marked.picture)
    assert load_run(run).explain(photos / "b/1.jpg", "good")[0].heat.max() > 0.1
    assert "Evidence for defect" in (run / "report.html").read_text()

    (maps / "b_1.png").write_bytes(b"the user's own")
    assert command("predict", run, photos, "--explain", maps).status == 0
    assert (maps / "b_1.png").read_bytes() == b"the user's own"


def test_a_map_follows_a_photo_that_is_stored_on_its_side(run, tmp_path):
    (tmp_path / "upright.jpg").write_bytes(MARKED.read(1))
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = Image.open(tmp_path / "upright.jpg").transpose(Image.Transpose.ROTATE_90)
    (found,) = load_run(run).explain(encoded(stored, exif=exif))
    assert distance(found.heat, CORNERS[1]) <= MARK


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--explain", "photos"], "holds"),
        (["--explain", "."], "holds"),
        (["--explain", "others"], "holds 2.jpg"),
        (["--explain", "photos/1.jpg/maps"], "is a file"),
        (["--explain", "maps", "--sort-into", "maps"], "separate folders"),
        (["--explain", "maps", "--explain-class", "dent"], "no class dent"),
        (["--explain-class", "good"], "Add --explain"),
    ],
)
def test_mistakes_are_refused_before_any_work(run, command, tmp_path, monkeypatch, words, said):
    write_tree(tmp_path, {"photos/1.jpg": part(0), "others/2.jpg": part(1)})
    monkeypatch.chdir(tmp_path)
    before = set(tmp_path.rglob("*"))
    result = command("predict", run, "photos", *words)
    assert (result.status, result.out, said in result.err) == (2, "", True), result.err
    assert set(tmp_path.rglob("*")) == before
