"""What every task offers: its encoding, its loss, its decisions, its scores and their charts.

`labels` and `answers` have a row for each image, in the task's own form. `logits`, `targets` and
`predicted` are [images, outputs]. A method that takes `ops` also works on tensors, with that back
end's functions, so that training, prediction and exports run the same lines.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from dogs_cats.base.text import joined_labels
from dogs_cats.config.values import METRICS_WITHOUT_ORDER
from dogs_cats.tasks import metrics
from dogs_cats.tasks.charts import Chart
from dogs_cats.tasks.pooling import Pooling
from dogs_cats.tasks.scores import Figure, Scores, figure

FLOOR = 1e-3
"""The least probability left to being wrong. Labels are wrong that often."""


class RecallTarget(NamedTuple):
    """What `--recall` asks for: that at least a share of one class's images is found."""

    number: int
    """The class's place in `Task.classes`."""
    share: float
    threshold: float | np.ndarray
    """The class is also the answer from this probability up. When scoring, each image has its own."""


@dataclass(frozen=True)
class Task(ABC):
    classes: tuple[str, ...]
    """The name of each output."""
    thresholds: tuple[float, ...] | None = None
    """What its decisions were tuned to, on held-out images. Until then, scores cross-fit them."""
    metric: str | None = None
    """What the user is judged by, if they said."""
    positive_class: str | None = None
    recall_target: RecallTarget | None = None
    """From `--recall`. It is never saved."""
    pooling: Pooling | None = None
    """Set if there is one answer for each group of photos. Its thresholds are then for groups."""
    target: ClassVar[str] = "class"
    measures: ClassVar[tuple[str, ...]] = METRICS_WITHOUT_ORDER
    """The metrics that it can be judged by, the default first."""
    curve_keys: ClassVar[tuple[str, str]] = ("log_loss", "accuracy")
    """The figure by which models are chosen, and a plainer one."""
    has_confidence: ClassVar[bool] = True
    """Whether a prediction says how sure it is."""
    prediction_key: ClassVar[str] = "probabilities"
    """The one of `outputs` that is the prediction itself."""
    prior_name: ClassVar[str] = "the class prior"
    noun: ClassVar[str] = "classes"
    answer: ClassVar[str] = "exactly one label"
    multi_label: ClassVar[bool] = False
    no_label: ClassVar[int] = 0
    record_key: ClassVar[str] = "image/class/label"
    """The feature of a record that holds its row of `label_table`."""

    # Encoding

    def label_table(self, names: Sequence[Sequence[str]]) -> np.ndarray:
        """`encoded`, and then a row for an image with no label, which records number -1."""
        table = self.encoded(names)
        return np.concatenate([table, np.full((1, *table.shape[1:]), self.no_label, table.dtype)])

    def for_tensors(self, labels: np.ndarray) -> np.ndarray:
        """The labels in the number type that a gradient step takes."""
        return labels.astype("float32" if labels.dtype.kind == "f" else "int32")

    @abstractmethod
    def encoded(self, names: Sequence[Sequence[str]]) -> np.ndarray:
        """Labels, from the names of each image's classes."""

    def knows(self, name: str) -> bool:
        """Whether `encoded` takes this class."""
        return name in self.classes

    @abstractmethod
    def names(self, label: np.ndarray) -> tuple[str, ...]:
        """The classes in one image's label, or in its answer."""

    def text(self, label: np.ndarray) -> str:
        return joined_labels(self.names(label))

    @abstractmethod
    def counts(self, labels: np.ndarray) -> np.ndarray:
        """The number of images of each class."""

    @abstractmethod
    def prior(self, labels: np.ndarray) -> np.ndarray:
        """The best prediction without a look at the image."""

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """For each image, the class by which splits and samples keep their shares."""
        return labels

    def saved(self) -> dict[str, Any]:
        """What a file must keep, beside the classes, for `tasks.restored` to rebuild the task."""
        found = {"thresholds": self.thresholds and list(self.thresholds)}
        is_plain = not (self.metric or self.positive_class or self.pooling)
        if self.target in ("class", "labels") and is_plain:
            return found
        own = {k: v for k, v in vars(self).items() if k not in ("classes", "recall_target", *found)}
        if pooling := own.pop("pooling"):
            own["pooling"] = asdict(pooling) | {"shift": list(pooling.shift)}
        return found | {"task": own | {"target": self.target}}

    @property
    def exported_thresholds(self) -> list[float] | None:
        """The thresholds for an export, or None where they alone would not give the answers."""
        return None if self.recall_target else self.saved()["thresholds"]

    @property
    def counted(self) -> str:
        """What gets an answer each, and so what its scores count."""
        return "groups" if self.pooling else "images"

    @property
    def judged_by(self) -> str:
        return self.metric or self.measures[0]

    @property
    def is_judged_on_answers(self) -> bool:
        return self.judged_by.partition("@")[0] not in ("log_loss", "auc", "map")

    def positive(self, label_numbers: Mapping[str, int]) -> str | None:
        """The positive class, if there are two. Unless the user chose it, it is label 1."""
        if len(self.classes) != 2 or self.multi_label:
            return None
        second = max(self.classes[::-1], key=lambda name: label_numbers.get(name, 0))
        return self.positive_class or (
            self.classes[self.recall_target.number] if self.recall_target else second
        )

    # Loss

    @property
    def choices(self) -> int:
        """How many separate things are asked of an image. Its loss is the mean over them."""
        return 1

    def standardised(self, labels: Any, ops: Any = np) -> tuple["Task", Any]:
        """A task and labels with the same `loss`, which lose nothing in float32."""
        return self, labels

    @abstractmethod
    def targets(self, labels: Any, ops: Any = np) -> Any:
        """The predictions that would be exactly right, in a type that casts to floats."""

    @abstractmethod
    def link(self, logits: Any, ops: Any = np) -> Any:
        """From logits to predictions."""

    @abstractmethod
    def logits_of(self, predicted: Any, ops: Any = np) -> Any:
        """The inverse of `link`."""

    @abstractmethod
    def loss(self, logits: Any, targets: Any, ops: Any = np) -> Any:
        """Each image's loss, summed over its `choices`."""

    def slope(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The gradient of `loss` with respect to each logit."""
        return self.link(logits) - targets

    def losses(self, predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The loss of each image, from its prediction."""
        return self.loss(self.logits_of(predicted), self.targets(labels)) / self.choices

    def shown_loss(self, loss: float) -> float:
        """A mean of `losses`, as the figure `curve_keys[0]`."""
        return loss

    @property
    def loss_figure(self) -> Figure:
        return figure(self.curve_keys[0])

    def loss_text(self, loss: float) -> str:
        return self.loss_figure.text(self.shown_loss(loss))

    @property
    def unit(self) -> float:
        """A large difference between two predictions."""
        return 1.0

    @property
    def fine_unit(self) -> float:
        """A large difference between two low predictions, which sets the decimals to show."""
        return self.unit

    @abstractmethod
    def smoothed_targets(self, labels: np.ndarray, smoothing: float) -> np.ndarray:
        """`targets` with label smoothing: `smoothing` is the chance that a label is wrong."""

    @abstractmethod
    def floored(self, predicted: Any, ops: Any = np) -> Any:
        """The predictions, kept at least `FLOOR` away from certainty."""

    @abstractmethod
    def entropy(self, predicted: Any, ops: Any = np) -> Any:
        """The loss to expect of each image."""

    @abstractmethod
    def weights_by_class(self, class_weights: np.ndarray, labels: Any, ops: Any = np) -> Any:
        """How much each image counts."""

    def image_weights(self, class_weights: np.ndarray | None, labels: np.ndarray) -> np.ndarray:
        if class_weights is None:
            return np.ones(len(labels))
        return self.weights_by_class(class_weights, labels)

    def fitted_outputs(self, labels: np.ndarray) -> tuple[np.ndarray, bool]:
        """The outputs that a head can fit to `labels`, and whether only their difference matters."""
        return np.arange(len(self.classes)), False

    def learnable(self, labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Whether the other folds can teach each image's label."""
        return np.ones(len(labels), bool)

    def are_mostly_alone(self, labels: np.ndarray, groups: np.ndarray) -> bool:
        """Whether most images are of a class that no other group has, as with one photo of each."""
        return False

    # Decisions

    @abstractmethod
    def usual_answers(self, predicted: Any, ops: Any = np) -> Any:
        """The answers that suit the metric, in the form of labels, before any `recall_target`."""

    def decide(self, predicted: Any, ops: Any = np) -> Any:
        return self.with_recall_target(self.usual_answers(predicted, ops), predicted, ops)

    def with_recall_target(self, answers: Any, predicted: Any, ops: Any = np) -> Any:
        if not self.recall_target:
            return answers
        number, _, threshold = self.recall_target
        return self._with_class(number, predicted[:, number] >= threshold, answers, ops)

    def _with_class(self, number: int, chosen: Any, answers: Any, ops: Any) -> Any:
        """`answers`, with that class for the `chosen` images."""
        return ops.where(~chosen, answers, number)

    @property
    def is_tunable(self) -> bool:
        """Whether deciding needs `thresholds`."""
        return False

    def best_thresholds(self, predicted: np.ndarray, labels: np.ndarray) -> Iterable[float]:
        raise NotImplementedError

    def tuned(self, predicted: np.ndarray, labels: np.ndarray) -> Self:
        """The task with its thresholds or its interval, fitted to these held-out predictions."""
        if not self.is_tunable:
            return self
        return replace(self, thresholds=tuple(map(float, self.best_thresholds(predicted, labels))))

    def untuned(self) -> Self:
        """The task without its thresholds, for scoring the predictions that they were tuned on."""
        return replace(self, thresholds=None)

    def between(self, tuned: Sequence[Self]) -> Self:
        """For a blend: the task with the mean thresholds of those `tuned` for the same metric."""
        alike = [
            each.thresholds for each in tuned if each.thresholds and each.metric == self.metric
        ]
        return replace(self, thresholds=tuple(np.mean(alike, axis=0).tolist()) if alike else None)

    def are_right(self, answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return (answers == labels).reshape(len(labels), -1).all(axis=1)

    @abstractmethod
    def confidence(self, predicted: Any, answers: Any, ops: Any = np) -> Any:
        """The probability that each answer is wholly right."""

    @abstractmethod
    def rivals(self, predicted: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each image, the likeliest correction of its label, and the probability of that."""

    # Showing an answer

    @property
    def columns(self) -> tuple[str, ...]:
        """The headings of the figures that go with an answer."""
        return self.classes

    def outputs(self, predicted: Any, ops: Any = np) -> dict[str, Any]:
        """What an export, a server and an Estimator give, by name."""
        return {"classes": self.decide(predicted, ops), "probabilities": predicted}

    def row(self, names: Sequence[str], predicted: np.ndarray) -> list[Any]:
        """One image's answer, and then its figure for each of `columns`."""
        return ["|".join(names), *predicted.tolist()]

    def interval(self, predicted: np.ndarray) -> tuple[float, float] | None:
        """Where one image's label is likely to lie, if it is a number."""
        return None

    def shown(self, value: str | float) -> str:
        """The `text` of a label or an answer, or an end of its `interval`, for a person to read."""
        return str(value)

    def category(self, name: str) -> str:
        """What to file an answer under."""
        return name

    # Scores and their presentation

    def measure(
        self, name: str, predicted: np.ndarray, answers: np.ndarray, labels: np.ndarray
    ) -> float:
        """One of `measures`, other than those that all `Scores` have."""
        called, targets = (self.targets(each).astype(bool) for each in (answers, labels))
        return metrics.of_classes(name, predicted, called, targets)

    def score(self, predicted: np.ndarray, labels: np.ndarray) -> Scores:
        return self.score_answers(predicted, self.decide(predicted), labels)

    @abstractmethod
    def score_answers(
        self, predicted: np.ndarray, answers: np.ndarray, labels: np.ndarray
    ) -> Scores: ...

    def confusion(
        self, predicted: np.ndarray, labels: np.ndarray, answers: np.ndarray | None = None
    ) -> np.ndarray | None:
        """Counts of images by [label, answer], if each has one class. `answers` replace `decide`'s."""
        return None

    @abstractmethod
    def charts(
        self, predicted: np.ndarray, labels: np.ndarray, answers: np.ndarray | None = None
    ) -> list[Chart]:
        """What the report shows of held-out images."""

    def evidence(self, head: np.ndarray) -> np.ndarray:
        """[outputs, width]: the part of a head's weights that speaks for each output."""
        return head
