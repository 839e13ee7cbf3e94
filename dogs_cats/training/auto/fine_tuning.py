"""Fine-tuning a small ResNet once for each fold, as the `finetune` preset would.

Each network starts from a head that was solved without its fold, and takes a fixed number of
steps, so its fold has no say in it. The run keeps every network. The log loss is convex in the
logits, so their mean is no worse than the single networks whose predictions are scored.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from dogs_cats.base import messages
from dogs_cats.config import Config, ModelChoice, Phase, Pretrained
from dogs_cats.data.records import Records
from dogs_cats.evaluation.folds import Folds
from dogs_cats.models import pretrained
from dogs_cats.models.family import family_of
from dogs_cats.models.model import Model
from dogs_cats.runtime import devices, memory
from dogs_cats.runtime.devices import Devices
from dogs_cats.training import defaults, probing
from dogs_cats.training.auto.blending import Tuned
from dogs_cats.training.engines.engine import engine_params
from dogs_cats.training.heads import fitting
from dogs_cats.training.heads.fitting import Sample
from dogs_cats.training.job import Job

_USUAL_NETWORK, _IMAGE_SIZE = Pretrained(name="resnet18"), 128
_MOST_FOLDS = 3  # together they cost two trainings on all the images, where five cost four
_PASSES_IN_A_STEP = 3  # a gradient step has the arithmetic of this many forward passes


def network(choice: ModelChoice) -> Pretrained | None:
    """The network to fine-tune: ResNet-18, or the first ResNet of the user's own candidates."""
    if choice.candidates == ModelChoice().candidates:
        return _USUAL_NETWORK
    return next((each for each in choice.candidates if "resnet" in each.name), None)


def gflop(job: Job, image_count: int) -> float:
    """The arithmetic of fine-tuning every fold of that many images."""
    config = defaults.chosen(_config(job), image_count, job.devices.count)
    phase, trainings = config.phases[-1], min(_MOST_FOLDS, job.config.phases[0].folds) - 1
    each = family_of(config.model.name).gflop(phase.training_size, config.model.weights)
    return trainings * phase.epochs * image_count * _PASSES_IN_A_STEP * each


def fine_tuned(job: Job, sample: Sample, on: Devices) -> Tuned:
    """`on` are the job's devices, with TensorFlow started. Raises DownloadError."""
    config, extractor = _config(job), job.extractor
    model = pretrained.initial_model(config.model, job.records.classes, config.seed)[0]
    safer = probing.safer_settings(replace(job, config=config), job.records)
    config = defaults.chosen(config, len(sample), on.count, safer)
    sample, head_phase = replace(sample, folds=_merged_folds(sample)), config.phases[0]
    frozen_format = fitting.frozen_format(job, head_phase, model, sample)
    start = fitting.fit(job, head_phase, model, frozen_format, sample, will_be_tuned=True)
    classifiers, logits = [], np.empty_like(start.solution.out_of_fold_logits)
    for place, (fold, head) in enumerate(start.solution.fold_heads.items(), 1):
        own = sample.folds.numbers == fold
        records = _training_on(job.records, sample.take(np.flatnonzero(~own & sample.can_teach)))
        title = f"Fine-tuning {config.model.name}, fold {place} of {len(sample.folds)}"
        extractor.forget_all()
        with records.in_shards([str(job.run.path.absolute()), on.hosts.index]) as records:
            trained = _trained(job, config, records, model.with_head(head), on, title)
        memory.release()
        classifier = replace(start.classifier, model=trained, from_head=False)
        logits[own] = classifier.logits(sample.images.take(np.flatnonzero(own)), extractor)
        classifiers.append(classifier)
    return Tuned(tuple(classifiers), logits, start.solution.learnable)


def _config(job: Job) -> Config:
    """A head and then the network too. What is left unset here, `defaults.chosen` fills."""
    first, start = job.config.phases[0], network(job.config.model)
    assert start is not None
    shared: dict[str, Any] = {"class_weights": first.class_weights}
    if first.eval_crop_fraction != 1:
        shared["eval_crop_fraction"] = first.eval_crop_fraction
    head = Phase(
        image_size=min(_IMAGE_SIZE, first.image_size),
        c_values=first.c_values,
        frozen_precision="float32" if first.frozen_precision else None,  # as it is tuned
        **shared,
    )
    return job.config.model_copy(
        update={
            "model": ModelChoice(name=start.name, weights=start.weights),
            "phases": (head, Phase(train="auto", **shared)),
            "engine": "native",
            "use_synthetic_data": False,
        }
    )


def _merged_folds(sample: Sample) -> Folds:
    """The run's folds, merged into fewer. At least two keep some images to learn from."""
    numbers = sample.folds.numbers
    fullest_first = np.argsort(-np.bincount(numbers, weights=sample.can_teach), kind="stable")
    return Folds(np.argsort(fullest_first)[numbers] % _MOST_FOLDS, sample.folds.groups)


def _training_on(records: Records, sample: Sample) -> Records:
    train, wanted = records.splits["train"], set(sample.images.digests)
    places = [place for place, digest in enumerate(train.digests) if digest in wanted]
    return replace(records, splits=records.splits | {"train": train.take(places)})


def _trained(
    job: Job, config: Config, records: Records, model: Model, on: Devices, title: str
) -> Model:
    from dogs_cats.training.engines.native import NativeEngine  # it imports TensorFlow

    params = engine_params(config, 1, records, model, on)
    params["class_weights"] = job.class_weights(params["phase"])  # a fold may lack a class
    batch_size = params["batch_size"]
    left = max(1, round(params["phase"].epochs * len(records.splits["train"])))

    def after_step(*_: object) -> bool:
        nonlocal left
        on.hosts.check_signals()
        advance(min(batch_size, left))
        left -= batch_size
        return left > 0

    with (
        messages.progress(title, left) as advance,
        devices.explained(on.hosts, "model.thorough=false --restart"),
    ):
        engine = NativeEngine(params, {}, on)
        engine.train(0, batch_size, after_step)
        return engine.snapshot()[0]
