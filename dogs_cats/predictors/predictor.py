"""What every predictor offers, and the images that it takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import numpy as np

from dogs_cats.data import index
from dogs_cats.data.records import Records
from dogs_cats.scoring.tasks import Task

if TYPE_CHECKING:
    from dogs_cats.predictors.classifier import Classifier
    from dogs_cats.predictors.extractor import Extractor


@dataclass(frozen=True)
class Images:
    """Clean, encoded images, read only when their features are not known."""

    read: Callable[[int], bytes]
    digests: Sequence[bytes]
    split: str | None = None
    """None for images that are in no records. Those pass by once, and are not cached on disk."""
    features: dict[object, dict[bytes, np.ndarray]] = field(default_factory=dict, repr=False)
    """What has been computed of them, by digest. Subsets, and predictors with one backbone, share it."""

    def __len__(self) -> int:
        return len(self.digests)

    def take(self, rows: Sequence[int] | np.ndarray) -> "Images":
        digests = [self.digests[row] for row in rows]
        return Images(lambda n: self.read(int(rows[n])), digests, self.split, self.features)

    @classmethod
    def of_split(cls, records: Records, split: str) -> "Images":
        return cls(records.splits[split].read, records.splits[split].digests, split)

    @classmethod
    def loose(cls, encoded: Sequence[bytes]) -> "Images":
        return cls(encoded.__getitem__, [index.image_digest(each) for each in encoded])


class Predictor(Protocol):
    """Turns images into probabilities. Commands, the report and the API use nothing else."""

    @property
    def classes(self) -> tuple[str, ...]: ...

    @property
    def classes_named(self) -> bool:
        """False if `classes` are only the label numbers of the records."""

    @property
    def label_numbers(self) -> dict[str, int]:
        """The source's own number for each class, if its labels were numbers that got names."""

    @property
    def pixel_range(self) -> tuple[float, float] | None:
        """The values of black and white, if it trained on pixels of more than 8 bits."""

    @property
    def prior(self) -> tuple[float, ...]:
        """Each class's share of the training images."""

    @property
    def task(self) -> Task:
        """One label or several, and for several the threshold of each."""

    @property
    def watcher(self) -> "Classifier":
        """A model that sees every image. Its features tell whether one is familiar."""

    def probabilities(self, images: Images, extractor: "Extractor") -> np.ndarray:
        """[images, classes], calibrated."""

    def activation_maps(
        self, images: Images, classes: Sequence[int], extractor: "Extractor"
    ) -> tuple[np.ndarray, np.ndarray]:
        """The pixels that it sees of each image, and how far each place speaks for that class."""

    def exportable(self) -> "Classifier":
        """The one model that an export carries. Raises UserError if there is none."""
