"""A run's answers, in the form that replies carry."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dogs_cats.base.errors import UserError
from dogs_cats.data import images
from dogs_cats.inference.abstention import Threshold
from dogs_cats.inference.trained import (
    Answer,
    TrainedRun,
    abstention_threshold,
    pooled,
    predict_each,
)
from dogs_cats.predictors.images import Images
from dogs_cats.report import figures
from dogs_cats.tasks.task import Task

Prediction = dict[str, Any]


class Upload(NamedTuple):
    name: str
    """What an error calls it."""
    content: bytes
    with_map: bool = False
    subject: object = None
    """Shared by one request's photos. A run that answers per group pools them."""


@dataclass(frozen=True)
class ServedRun:
    run: TrainedRun
    precision: float | None
    """The share of answers that should be right, if one was asked for."""
    abstains: bool

    @classmethod
    def warmed_up(cls, run: TrainedRun, precision: float | None) -> "ServedRun":
        """With its networks compiled, so that the first request is as quick as any."""
        model = cls(run, precision, precision is not None or run.can_abstain)
        # XLA compiles anew for each size of batch, and batches are padded to a power of two.
        sizes = [2**n for n in range(8 if run._extractor.devices.xla else 1)]
        greys = [images.from_pixels(np.full((32, 32, 3), n, np.uint8)) for n in range(sizes[-1])]
        for batch in (Images.loose(greys[:size]) for size in sizes):
            run._loaded.predictor.probabilities(batch, run._extractor)
            run._loaded.predictor.main.features(batch, run._extractor)  # a cascade may skip it
        model.predict([Upload("", greys[0], True)])
        return model

    @property
    def task(self) -> Task:
        return self.run._loaded.predictor.task

    @property
    def threshold(self) -> Threshold:
        return abstention_threshold(self.run, self.precision) if self.abstains else Threshold(0.0)

    def cleaned(self, upload: Upload) -> Upload:
        """It gets the same answer, since cleaning leaves a clean image as it is."""
        clean = images.try_clean(
            lambda: upload.content, self.run._loaded.predictor.main.pixel_range
        )
        if isinstance(clean, str):
            raise UserError(f"{upload.name} is unreadable: {clean}.")
        return upload._replace(content=clean.encoded)

    def predict(self, uploads: Sequence[Upload]) -> list[Prediction | str]:
        """For each, its prediction or why it is unreadable. A subject's photos share theirs."""
        readers = ((each.name, partial(bytes, each.content)) for each in uploads)
        results = predict_each(self.run, readers, self.abstains, self.precision, as_a_set=False)
        answers = [answer for _, answer in results]
        if self.task.pooling:
            answers = self._of_subjects(uploads, answers)
        return [
            answer if isinstance(answer, str) else self._prediction(upload, answer)
            for upload, answer in zip(uploads, answers, strict=True)
        ]

    def _of_subjects(
        self, uploads: Sequence[Upload], answers: list[Answer | str]
    ) -> list[Answer | str]:
        """Each readable photo gets its subject's answer."""
        pairs, readable = list(zip(uploads, answers, strict=True)), defaultdict(list)
        for upload, answer in pairs:
            if not isinstance(answer, str):
                readable[upload.subject].append(answer)
        found = {
            subject: pooled(self.run, own, self.abstains, self.precision)
            for subject, own in readable.items()
        }
        return [own if isinstance(own, str) else found[upload.subject] for upload, own in pairs]

    def _prediction(self, upload: Upload, answer: Answer) -> Prediction:
        classes, outputs = self.run.classes, self.task.outputs(answer.probabilities[None])
        prediction = {key: each[0].tolist() for key, each in outputs.items()}
        prediction |= {"class_names": classes, "labels": answer.labels}
        if self.abstains:
            prediction["abstained"] = answer.abstained
        if answer.doubts:
            prediction["doubts"] = answer.doubts
        if upload.with_map:
            prediction["pictures"] = self._pictures(upload, answer)
        return prediction

    def _pictures(self, upload: Upload, answer: Answer) -> dict[str, str | None]:
        clean, explainer = self.cleaned(upload).content, self.run._explainer
        pictures = {"seen": figures.photo(clean), "map": None, "map_of": None}
        if explainer.has_maps:
            (found,) = explainer.maps(Images.loose([clean]), [None], answer.probabilities[None])
            pictures |= {"map": figures.heat_map(found.picture), "map_of": found.evidence_for}
        return pictures
