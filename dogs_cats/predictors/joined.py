"""One linear head on the features of several backbones, of which some may be tuned."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dogs_cats import tasks
from dogs_cats.base import tensor_files
from dogs_cats.evaluation import calibration
from dogs_cats.models.model import Arrays
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.images import Images
from dogs_cats.runs.folder import RunFolder
from dogs_cats.tasks.task import Task


@dataclass(frozen=True)
class Joined:
    parts: tuple[Classifier, ...]
    """Each backbone, with the columns of the head that read its features. Their logits add."""
    scale: float
    """Calibration's factor on the sum of the logits. The parts' own scales are unused."""
    task: Task

    @property
    def main(self) -> Classifier:
        return self.parts[0]

    @property
    def feature_model(self) -> Classifier:
        return self.parts[0]

    @property
    def name(self) -> str:
        first, *others = (part.name for part in self.parts if part.from_head)
        frozen = f"{first} joined with {' and '.join(others)}" if others else first
        tuned = dict.fromkeys(f"tuned {part.name}" for part in self.parts if not part.from_head)
        return " and ".join([*tuned, frozen])

    def logits(self, images: Images, extractor: Extractor) -> np.ndarray:
        """Before calibration."""
        return _total([part.logits(images, extractor) for part in self.parts])

    def probabilities(self, images: Images, extractor: Extractor) -> np.ndarray:
        return self.of_logits([part.logits(images, extractor) for part in self.parts])

    def of_logits(self, each: Sequence[Any], ops: Any = np) -> Any:
        """The probabilities, from each part's logits."""
        return calibration.probabilities(_total(each), self.scale, self.task, ops)

    def joint(self) -> dict[str, Any]:
        """What a file keeps beside `main`, but for `other_weights`."""
        return {
            "scale": self.scale,
            **self.task.saved(),
            "others": [part.description() for part in self.parts[1:]],
            "fingerprints": [part.fingerprint for part in self.parts[1:]],
        }

    def other_weights(self) -> Arrays:
        """Those of the parts after the first, with names such as `1/fc.bias`."""
        return {
            f"{number}/{name}": array
            for number, part in enumerate(self.parts[1:], 1)
            for name, array in part.model.weights.items()
        }

    @classmethod
    def restored(cls, main: Classifier, other_weights: Arrays, joint: dict[str, Any]) -> "Joined":
        """Raises KeyError unless the weights are those that `joint` was saved with."""
        by_part: dict[str, Arrays] = {}
        for key, array in other_weights.items():
            number, _, name = key.partition("/")
            by_part.setdefault(number, {})[name] = array
        others = [
            Classifier.described(by_part[str(number)], description)
            for number, description in enumerate(joint["others"], 1)
        ]
        if [part.fingerprint for part in others] != joint["fingerprints"]:
            raise KeyError("fingerprints")
        return cls((main, *others), joint["scale"], tasks.restored(main.task.classes, joint))

    @property
    def fingerprint(self) -> str:
        each = [part.fingerprint for part in self.parts]
        return f"{each} {self.scale} {self.task.saved()}"

    def save(self, run: RunFolder, record: dict[str, Any]) -> None:
        """As `Classifier.save`. `model.safetensors` holds the first part, so it works as weights."""
        tensor_files.write(run.small_model, self.other_weights(), {"model": self.name})
        self.main.write(run.model, training=record, joined=self.joint())


def _total(logits: Sequence[Any]) -> Any:
    return sum(logits[1:], logits[0])
