"""A run with no labels: a classifier whose head is the features of its classes' names."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dogs_cats import tasks
from dogs_cats.base import files
from dogs_cats.base.errors import UserError
from dogs_cats.config import Pretrained
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.evaluation.memory import Memory
from dogs_cats.evaluation.seen import Seen
from dogs_cats.evaluation.summary import Summary, Training
from dogs_cats.models import phrases, pretrained, published
from dogs_cats.models.arithmetic import unit_length
from dogs_cats.predictors import familiarity
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.predictors.images import Images
from dogs_cats.runs import comparing, memory_file, outputs
from dogs_cats.sources import unlabelled
from dogs_cats.training import results
from dogs_cats.training.job import Request

BACKBONE = Pretrained(name="siglip2_base")
NO_SCORE = (
    "It knows its classes by their names alone, so no label has checked its answers or its "
    "probabilities. To score it, give labelled photos to `dogs-cats evaluate`."
)
_ROUNDS = 3
_FEW_PHOTOS = 3  # a class with fewer has a centre nearer to that of all the photos than to theirs
_CENTRE_WEIGHT, _COUNT_WEIGHT, _HOLDING_BACK = 30, 0.75, 0.4


@dataclass(frozen=True)
class ZeroShot:
    """A classifier that has seen no label."""

    request: Request
    """With its settings made complete."""
    classifier: Classifier
    features: np.ndarray
    """Of the photos in its records."""

    @property
    def predicted(self) -> np.ndarray:
        return self.classifier.of_features(self.features)


def make(request: Request) -> ZeroShot:
    """It writes nothing, so a refusal or a failed download leaves the run folder as it was."""
    request, hosts = _completed(request), request.devices.hosts
    if not request.restart:
        hosts.from_chief(lambda: comparing.check_records(request.run, request.records))
    images = Images.of_split(request.records, "train")
    classifier = _classifier(request, images)
    return ZeroShot(request, classifier, classifier.features(images, request.extractor))


def _completed(request: Request) -> Request:
    """Raises UserError for settings that only labels could serve."""
    config, records = request.config, request.records
    (phase, *later), model = config.phases, config.model
    if later or phase.train != "head":
        problem = "these phases need them to learn from"
    elif not model.is_auto and model.options != (BACKBONE,):
        problem = f"only {BACKBONE.name}, with its published weights, can go by the classes' names"
    else:
        if "eval_crop_fraction" not in phase.model_fields_set:  # as its publisher shows it photos
            config = config.resolved(phases=(phase.resolved(eval_crop_fraction=None),))
        task = tasks.as_judged(records.task, config)
        return replace(request, config=config, records=records.with_task(task))
    raise UserError(
        f"Found no labels, and {problem}. For a run from the names in data.classes alone, leave out "
        "--config and any settings of the model or its phases. Or label the photos with "
        "`dogs-cats label`."
    )


def _classifier(request: Request, images: Images) -> Classifier:
    config, records, extractor = request.config, request.records, request.extractor
    classes, phase = records.classes, config.phases[0]
    unlabelled.check_settings(config.data)  # records that are reused had other descriptions
    try:
        names = phrases.of_classes(classes, unlabelled.descriptions(config.data, classes))
        model = pretrained.initial_model(BACKBONE, classes, config.seed)[0].with_head({})
    except published.DownloadError as error:
        raise UserError(
            f"A run from the classes' names alone needs {BACKBONE.name} and its text model, once. "
            f"Run the same command where there is a network, or label the photos. {error}"
        ) from None
    # A fitted head learns to allow for rounded features. The names cannot, and int8 changes answers.
    wanted = "float32" if phase.frozen_precision == "auto" else phase.frozen_precision
    frozen = extractor.choose_frozen_format(model, phase.views, images, wanted)
    features = unit_length(extractor.features(model, phase.views, images, True, frozen))
    kernel = np.zeros((len(classes), features.shape[1]), np.float32)
    kernel[:, : names.shape[1]] = names
    return Classifier(
        model.with_head(head(kernel, features)),
        records.task,
        classes_named=True,
        prior=(1 / len(classes),) * len(classes),
        views=phase.views,
        scale=1.0,
        from_head=True,
        label_numbers=records.label_numbers,
        pixel_range=records.pixel_range,
        frozen_format=frozen,
    )


def head(names: np.ndarray, features: np.ndarray) -> dict[str, np.ndarray]:
    """The names' features, adjusted to the photos'. Both are rows of length 1.

    Each class's weights move towards the mean of the photos that it is given, and the number of
    those photos sets its bias. A name that is similar to every photo is penalised, by its
    similarity to the mean of the classes' centres. The mean of all the photos would not do, since
    it would penalise the commonest class for being common.
    """
    by_name = phrases.LOGIT_SCALE * names
    kernel, bias, usual = by_name, np.zeros(len(names)), features.mean(axis=0)
    for _ in range(_ROUNDS):
        logits = features @ kernel.T + bias
        shares = np.exp(logits - logits.max(axis=1, keepdims=True))  # [photos, classes]
        shares /= shares.sum(axis=1, keepdims=True)
        counts = shares.sum(axis=0)
        centres = (shares.T @ features + _FEW_PHOTOS * usual) / (counts + _FEW_PHOTOS)[:, None]
        middle = np.average(centres, axis=0, weights=counts / (counts + _FEW_PHOTOS))
        kernel = by_name + _CENTRE_WEIGHT * centres
        bias = (
            _COUNT_WEIGHT * np.log(counts + 1)
            - _CENTRE_WEIGHT * (centres**2).sum(axis=1) / 2  # so that the nearest centre wins
            - _HOLDING_BACK * by_name @ middle
        )
    return {"fc.weight": kernel.astype(np.float32), "fc.bias": bias.astype(np.float32)}


def write(zero_shot: ZeroShot) -> list[Path]:
    """The model's files. Its memory is empty: it has seen no label, so any photo is fair to score."""
    run, records, classifier = (
        zero_shot.request.run,
        zero_shot.request.records,
        zero_shot.classifier,
    )
    if zero_shot.request.restart:
        run.move_aside()
    else:
        outputs.prepare_to_replace(run)
    run.begin(zero_shot.request.config, records, {})
    files.write_text(run.metrics, "")
    features, answers = zero_shot.features, zero_shot.predicted.argmax(axis=1)
    classifier.save(run, {})
    no_images, no_flags = Seen().learned, np.zeros(0, bool)
    memory = Memory(no_images, no_images, Seen(), False, False, watcher=classifier.fingerprint)
    no_predictions = np.zeros((0, len(records.classes)))
    HeldOut(np.zeros(0, str), answers[:0], no_predictions, no_flags, no_flags).save(run.held_out)
    familiar = familiarity.of_features(features, answers, np.array(records.groups("train")))
    digests = familiarity.short_digests(Images.of_split(records, "train"))
    replace(familiar, fingerprint=classifier.fingerprint, trained=digests).save(run.familiar)
    return [run.model, run.held_out, run.familiar, memory_file.write(memory, run.model)]


def summarize(zero_shot: ZeroShot) -> Summary:
    """The summary, without the advice and the list of files."""
    request, classifier = zero_shot.request, zero_shot.classifier
    training = Training(
        finished=True,
        steps=0,
        best={"phase": 0, "step": 0},
        phases=[],
        learning_curve=[],
        model=classifier.name,
        choice=None,
        precision=classifier.frozen_format or request.devices.number_format,
    )
    return results.unscored_summary(request, training, classifier.task) | {"no_headline": NO_SCORE}
