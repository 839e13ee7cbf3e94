"""Distillation: a gradient phase learns a larger model's logits in place of the labels.

The teacher is one head on the frozen features of published models. It is fitted here, to the run's
own training images, so it has seen no labelled image that the student has not.
"""

from dataclasses import replace

import numpy as np

from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.config import Phase, Pretrained, View
from dogs_cats.convert import store
from dogs_cats.data.records import SPLITS, Records, Split
from dogs_cats.evaluation import seen
from dogs_cats.evaluation.memory import without_names
from dogs_cats.evaluation.seen import Seen
from dogs_cats.models import pretrained
from dogs_cats.predictors.images import Images
from dogs_cats.predictors.joined import Joined
from dogs_cats.predictors.recognising import described
from dogs_cats.training.heads import joining
from dogs_cats.training.heads.fitting import Sample
from dogs_cats.training.job import Job

_UNLABELLED_PER_LABELLED = 4  # at most, since each makes every epoch longer


def with_teachers_logits(job: Job, records: Records) -> Records:
    """`records`, whose training split gains the unlabelled photos, and has logits as its labels."""
    labelled, unlabelled = records.splits["train"], _unlabelled_photos(job)
    teacher = _fit_teacher(job)
    rows = [*labelled.rows, *unlabelled.rows]
    # Each image's label number is its own row of the table of logits.
    numbered = [row._replace(label_number=number) for number, row in enumerate(rows)]
    both = Split(numbered, labelled.label_table, None)
    images = replace(job.train_images, read=both.read, digests=both.digests)
    own = teacher.logits(images, job.extractor).astype(np.float32)
    logits = job.devices.hosts.from_chief(lambda: own)
    for part in teacher.parts:
        job.extractor.forget(part.model)
    messages.say(
        f"Distilling from {' and '.join(job.phase.distill_from)}, on {len(labelled):,} labelled "
        f"and {len(unlabelled):,} unlabelled photos"
    )
    table = np.concatenate([logits, np.zeros_like(logits[:1])])  # the last row stands for no label
    train = replace(both, label_table=table)
    return replace(records, splits=records.splits | {"train": train}, labels_are_logits=True)


def _fit_teacher(job: Job) -> Joined:
    """It sees each photo whole."""
    head = Phase(class_weights=job.phase.class_weights)
    sample, members = Sample.of_all(job, head.folds), []
    for name in dict.fromkeys(job.phase.distill_from):
        choice = Pretrained(name=name)
        model, _ = pretrained.initial_model(choice, job.records.classes, job.config.seed)
        views = (View(size=model.backbone.family.image_size, crop_fraction=None),)
        frozen_format = job.extractor.choose_frozen_format(model, views, sample.images, "auto")
        members.append((model, views, frozen_format))
    config = job.config.model_copy(update={"phases": (head, job.phase)})
    teacher = joining.fit(replace(job, config=config), members, sample).predictor
    assert isinstance(teacher, Joined)
    return teacher


def _unlabelled_photos(job: Job) -> Split:
    """Those to learn from. They enter the run's memory when the phase begins."""
    state, progress = job.state, job.state.progress
    most = _UNLABELLED_PER_LABELLED * len(job.records.labelled)
    found = store.unlabelled_records(job.records, job.config.data, most)
    photos = job.records.splits["test"].take([])
    if found:
        state.inherited = state.inherited or Seen()
        if not progress.phase_step:
            state.inherited |= Seen(_unrelated(job, found))
        known = np.isin(found.identities("test")["digest"], state.inherited.learned["digest"])
        photos = found.splits["test"].take(np.flatnonzero(known).tolist())
    if progress.phase_step and len(photos) != progress.unlabelled_photos:
        raise UserError(
            f"data.source: phases.{progress.phase} began with {progress.unlabelled_photos:,} "
            f"unlabelled photos, and {len(photos):,} of them are left. Put the others back, or add "
            "--restart."
        )
    progress.unlabelled_photos = len(photos)
    return photos


def _unrelated(job: Job, unlabelled: Records) -> np.ndarray:
    """The identities of those that are no copy of an image of the run, and not of its group.

    Any such image may be scored, as the training images are by cross-validation.
    """
    feature_model = job.classifier(job.phase, job.state.model)

    def identities(records: Records, split: str) -> np.ndarray:
        images = Images.of_split(records, split)
        return described(records.identities(split), images, feature_model, job.extractor)

    scored = np.concatenate([identities(job.records, split) for split in SPLITS])
    photos = seen.marked(identities(unlabelled, "test"), Seen(scored))
    is_related = photos["like_learned"] | seen.are_among(photos, scored)
    return job.devices.hosts.from_chief(lambda: without_names(photos[~is_related])[0])
