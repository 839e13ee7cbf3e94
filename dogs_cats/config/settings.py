"""The settings of a run, each with its default and its description."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    field_validator,
    model_validator,
)

from dogs_cats.config.architectures import MOBILENET, SIGLIP, architecture
from dogs_cats.config.data import Data, Submission
from dogs_cats.config.values import (
    METRICS,
    BelowOne,
    Count,
    FrozenFormat,
    ImageSize,
    Number,
    NumberFormat,
    PathText,
    Positive,
    Section,
    Share,
    Whole,
    listed,
    shareable,
)

AUTO = "auto"


class Pretrained(Section):
    """An architecture, and the weights that it starts from."""

    name: str
    weights: PathText | None = "imagenet"

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        architecture(name)
        return name


def _each_named(value: Any) -> Any:
    return [{"name": each} if isinstance(each, str) else each for each in listed(value)]


class ModelChoice(Section):
    name: str = "resnet50"
    """[The architecture](training.md#models), such as `resnet18` or `dinov2_small`.
    `onnx` is any ONNX file, and `auto` chooses a model for you."""
    weights: PathText | None = "imagenet"
    """The weights to start from: `imagenet` for the publisher's, null for random weights, or a Hugging
    Face repo, a `.safetensors` or `.onnx` file, or an earlier run."""
    candidates: Annotated[
        tuple[Pretrained, ...], Field(min_length=1), BeforeValidator(_each_named)
    ] = tuple(
        Pretrained(name=name)
        for name in (MOBILENET, "dinov2_small", SIGLIP, "dinov2_base", "dinov2_large")
    )
    """The models that `auto` chooses from, the fastest first. Each is a name, or `{name, weights}`."""
    time_budget_seconds: Positive | None = None
    """How long an `auto` run may take, as an estimate.
    With null, `auto` tries the first two candidates, and more only with few labels or on a GPU."""
    thorough: bool = False
    """Let `auto` take up to about ten times as long, to try SigLIP 2, fine-tuning and larger images.
    The preset [`best`](training.md#best) sets this."""

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        return name if name == AUTO else Pretrained._known(name)

    @model_validator(mode="after")
    def _suits_auto(self) -> Self:
        if self.is_auto and self.weights != "imagenet":
            raise ValueError(
                "`name: auto` chooses the weights too. To use these, also set model.name to "
                "their architecture, or list them in model.candidates"
            )
        return self

    @property
    def is_auto(self) -> bool:
        return self.name == AUTO

    @property
    def options(self) -> tuple[Pretrained, ...]:
        """Every model that the run may train."""
        if self.is_auto:
            return self.candidates
        return (Pretrained(name=self.name, weights=self.weights),)

    def unused_keys(self) -> set[str]:
        return set() if self.is_auto else {"candidates", "time_budget_seconds", "thorough"}


class View(Section):
    """One way to show an image to a network that is not training."""

    size: ImageSize
    crop_fraction: Share | None = 1.0
    flip: bool = False

    def __str__(self) -> str:
        kept = {1.0: "", None: ", whole"}.get(self.crop_fraction, f", crop {self.crop_fraction}")
        return f"{self.size} px{kept}{', mirrored' if self.flip else ''}"


class Phase(Section):
    CHOSEN: ClassVar = (
        "image_size",
        "train_image_size",
        "eval_crop_fraction",
        "epochs",
        "batch_size",
        "learning_rate",
        "freeze_batch_norm",
        "min_crop_area",
        "interpolation",
        "flip",
        "epochs_between_evals",
    )
    """Where a gradient phase leaves these unset, `training/defaults.py` chooses them."""

    train: Literal["head", "stage4", "stage3", "stage2", "stage1", "all", "auto"] = "head"
    """What the phase trains: the `head` alone; a stage and all later stages, such as `stage3`; `all` of the network;
    or with `auto`, the stages that suit the model."""
    image_size: ImageSize = 224
    """The side of the square that the network sees, in pixels."""
    eval_crop_fraction: Share | None = 1.0
    """The share of a photo's short side that the centre crop keeps in evaluation and prediction.
    Null squeezes the whole photo into the square."""
    eval_views: tuple[View, ...] = ()
    """Test-time augmentation: a list of views to average over, in place of the one centre crop.
    Each view is `{size, crop_fraction, flip}`."""
    class_weights: Literal["balanced"] | None = None
    """`balanced` makes every class count equally, however few images it has."""

    folds: Annotated[Count, Field(ge=2)] = 5
    """The number of folds in the head's cross-validation."""
    c_values: Annotated[tuple[Positive, ...], Field(min_length=1), BeforeValidator(listed)] = (
        1.0,
        3.0,
        10.0,
        30.0,
        100.0,
    )
    """The inverse regularisation strengths that cross-validation chooses from. A smaller value regularises more."""
    frozen_precision: Literal["auto", FrozenFormat] | None = None
    """On a CPU, compute features with OpenVINO in this precision:
    `int8`, `bfloat16`, `float32`, or `auto` to have one chosen. Null uses TensorFlow."""

    gentle: bool = False
    """Train for one epoch at a low learning rate, unless you set those keys.
    This suits photos that the pretrained model already knows well, such as pets."""
    train_image_size: ImageSize | None = None
    """The side of the random crops in training, in pixels. Null is `image_size`. Smaller crops train faster."""
    epochs: Positive = 3.0
    """The number of passes over the training images. It may be a fraction, such as 0.5."""
    batch_size: Count | dict[Whole, Count] = 64
    """The images in each step, over all devices.
    Or a schedule: `{0: 32, 500: 64}` is 32 at first, and 64 from the phase's step 500."""
    optimizer: Literal["adamw", "sgd", "rmsprop"] = "adamw"
    """`adamw`, `sgd` or `rmsprop`."""
    learning_rate: Positive | None = 5e-4
    """The peak learning rate. Null chooses a rate that suits `adamw` and the model that the phase starts from."""
    learning_rate_batch_size: Count | None = None
    """If set, the learning rate is multiplied by `batch_size` divided by this number.
    With 256, a batch of 32 gets an eighth of the rate."""
    momentum: BelowOne = 0.9
    """The optimizer's momentum. For `adamw`, this is the first beta."""
    epsilon: Positive = 1e-8
    """The small number that `adamw` and `rmsprop` add to their denominator."""
    weight_decay: Number = 1e-4
    """Decoupled weight decay for `adamw`, and an L2 term in the loss for the other optimizers.
    BatchNorm and biases are not decayed."""
    warmup_epochs: Number | None = None
    """The length of the learning rate's linear warm-up. Null is a tenth of the phase."""
    schedule: Literal["cosine", "step", "constant"] = "cosine"
    """How the learning rate changes after the warm-up: `cosine`, `step` or `constant`."""
    decay_epochs: Annotated[tuple[Positive, ...], BeforeValidator(listed)] = ()
    """For `schedule: step`: the epochs at which the learning rate falls, such as `[30, 60]`."""
    decay_factor: Share = 0.1
    """For `schedule: step`: what the learning rate is multiplied by at each of `decay_epochs`."""
    label_smoothing: BelowOne = 0.0
    """The share of each label that is spread evenly over all classes."""
    distill_from: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()
    """Knowledge distillation:
    the phase learns the answers of a head on these models, such as `siglip2_base`, in place of the labels."""
    moving_average_decay: BelowOne | None = None
    """If set, the run evaluates and keeps a moving average of the weights, with this decay, such as 0.999."""
    freeze_batch_norm: bool = False
    """Keep BatchNorm's statistics fixed even in the stages that train. In frozen stages they are always fixed."""
    batch_norm_momentum: BelowOne = 0.9
    """The decay of BatchNorm's moving statistics."""
    min_crop_area: Share | None = 0.35
    """The smallest share of an image's area that a random crop keeps.
    With null, training sees the same crop as evaluation."""
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    """How random crops are resized. `bicubic`, which evaluation uses, scores better. `bilinear` is faster."""
    flip: bool = True
    """Mirror half of the training images, left to right."""
    epochs_between_evals: Positive = 1.0
    """The number of epochs between evaluations. The end of a phase is always evaluated."""
    stop_threshold: Share | None = None
    """End the phase once the validation accuracy reaches this share, such as 0.95."""
    patience: Count | None = None
    """Early stopping: end the phase after this many evaluations in a row without a lower log loss."""

    @field_validator("batch_size")
    @classmethod
    def _starts_at_zero(cls, size: int | dict[int, int]) -> int | dict[int, int]:
        if isinstance(size, dict) and 0 not in size:
            raise ValueError("a schedule should start at step 0, as in {0: 32, 500: 64}")
        return size

    @field_validator("distill_from")
    @classmethod
    def _published(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if not architecture(name).has_imagenet_weights:
                raise ValueError(f"{name} has no published weights. Try {SIGLIP} or dinov2_small")
        return names

    @model_validator(mode="after")
    def _steps_have_epochs(self) -> Self:
        if (self.schedule == "step") != bool(self.decay_epochs):
            raise ValueError("`schedule: step` and `decay_epochs` go together; set both or neither")
        return self

    @property
    def batch_schedule(self) -> dict[int, int]:
        return self.batch_size if isinstance(self.batch_size, dict) else {0: self.batch_size}

    @property
    def training_size(self) -> int:
        """The side of the images in a training batch."""
        return self.train_image_size or self.image_size

    @property
    def views(self) -> tuple[View, ...]:
        return self.eval_views or (
            View(size=self.image_size, crop_fraction=self.eval_crop_fraction),
        )

    def unused_keys(self) -> set[str]:
        """The keys that only the other kind of phase reads."""
        head = {"folds", "c_values", "frozen_precision"}
        shared = {"train", "image_size", "eval_crop_fraction", "eval_views", "class_weights"}
        return set(Phase.model_fields) - shared - head if self.train == "head" else head


class Runtime(Section):
    num_gpus: Whole | None = None
    """The number of GPUs to use on each host. Null is all that are visible, and 0 is the CPU."""
    precision: NumberFormat | None = None
    """`float32`, `bfloat16` or `float16`. Null is mixed precision on a GPU that suits it, and `float32` otherwise."""
    xla: bool | None = None
    """Whether to compile with XLA. Null is true on a GPU, and false on a CPU."""
    cpu_devices: Count = 1
    """Split the CPU into this many devices, to try a distributed run without GPUs."""
    inference_batch_size: Count | None = None
    """The images that each device takes at once in `head` phases and in prediction.
    Null chooses a size for the device."""
    num_readers: Count | None = None
    """The number of shards that are read at the same time. Null lets `tf.data` choose."""
    num_preprocessing_threads: Count | None = None
    """The number of threads that decode and crop images. Null is one for each core."""
    intra_op_threads: Count | None = None
    """The number of threads within one TensorFlow operation. Null is one for each core."""
    inter_op_threads: Count | None = None
    """The number of TensorFlow operations that run at the same time.
    Null is 2 on a single CPU device, and TensorFlow's choice otherwise."""


def _a_metric(name: str) -> str:
    if not re.fullmatch("|".join(METRICS).replace("K", "[1-9][0-9]{0,3}"), name.lower()):
        raise ValueError(f"should be one of {', '.join(METRICS)}, with a number for K")
    return name.lower()


class Config(Section):
    """Every setting of a run. `load_config` makes one, and docs/configuration.md lists the keys."""

    model_dir: PathText = "runs/default"
    """The run folder: a path on this machine, or an `s3://` or `gs://` URL."""
    seed: Whole = 0
    """Seeds the initial weights, the shuffling, the augmentation and the folds of a head's cross-validation."""
    engine: Literal["native", "estimator"] = "native"
    """What runs gradient phases:
    `native`, this package's own loop, or `estimator`, a real `tf.estimator.Estimator` on TensorFlow 2.15."""
    metric: Annotated[str, AfterValidator(_a_metric)] | None = None
    """[The score that you are judged by](training.md#metrics), such as `auc`, `f1`, `kappa`, `map@5` or `rmse`."""
    data: Data = Data()
    model: ModelChoice = ModelChoice()
    phases: Annotated[tuple[Phase, ...], Field(min_length=1)] = (Phase(),)
    runtime: Runtime = Runtime()
    submission: Submission = Submission()
    use_synthetic_data: bool = False
    """Gradient phases repeat one batch of noise, to time the model without its input pipeline."""
    max_train_steps: Whole | None = None
    """Stop after this many gradient steps, over all phases. Raise the limit to go on."""
    max_train_minutes: Positive | None = None
    """Stop once the gradient phases together have taken this long. Raise the limit to go on."""
    log_every_steps: Count = 20
    """The steps between lines of `metrics.jsonl`.
    If you leave this unset, a phase of under 400 steps logs more often."""
    checkpoint_every_steps: Count = 500
    """The steps between checkpoints."""
    checkpoint_every_minutes: Positive = 10.0
    """The longest time between checkpoints."""
    keep_checkpoints: Annotated[Count, Field(ge=2)] = 2
    """How many checkpoints stay on disk."""
    profile_steps: tuple[Count, Count] | None = None
    """The first and the last step to record for TensorBoard's profiler, such as `[10, 15]`."""

    @model_validator(mode="before")
    @classmethod
    def _target_of_the_metric(cls, content: Any) -> Any:
        """Kappa is for grades and an error for numbers, unless `data.target` says otherwise."""
        if not isinstance(content, dict) or not isinstance(data := content.get("data", {}), dict):
            return content
        targets = {"kappa": "grade", "mae": "number", "rmse": "number"}
        target = targets.get(str(content.get("metric")).lower())
        return content | {"data": {"target": target} | data} if target else content

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for option in self.model.options:
            self._check_option(option)
        if self.model.is_auto and self.phases[0].train != "head":
            raise ValueError(
                "phases.0.train: model.name=auto chooses its model in a `head` phase, so that "
                "must come first. Add one, or name a model"
            )
        if self.profile_steps and self.profile_steps[0] > self.profile_steps[1]:
            raise ValueError("profile_steps: should be [first, last], the lower number first")
        if self.engine == "estimator" and self.runtime.xla:
            raise ValueError(
                "runtime.xla: the estimator engine cannot compile its step. "
                "Remove the setting, or use engine=native"
            )
        return self

    def _check_option(self, option: Pretrained) -> None:
        design = architecture(option.name)
        if design.frozen_only:
            self._check_frozen(option)
        if option.weights == "imagenet" and not design.has_imagenet_weights:
            key = "candidates.N.weights" if self.model.is_auto else "weights"
            raise ValueError(
                f"model.{key}: {option.name} has no ImageNet weights. Set model.{key}=null "
                "to train from scratch, or name a .safetensors file or an earlier run"
            )
        for index, phase in enumerate(self.phases):
            if phase.train not in ("head", "all", "auto", *design.stages):
                raise ValueError(
                    f"phases.{index}.train: {option.name} has no {phase.train}; "
                    f"its last is {design.stages[-1]}"
                )
            sizes = (phase.image_size, phase.training_size, *(view.size for view in phase.views))
            if min(sizes) < design.patch_size:
                raise ValueError(
                    f"phases.{index}: {option.name} needs images of at least one patch, "
                    f"{design.patch_size} px"
                )

    def _check_frozen(self, option: Pretrained) -> None:
        if option.weights in (None, "imagenet"):
            key = "candidates.N.weights" if self.model.is_auto else "weights"
            raise ValueError(f"model.{key}: {option.name} needs a file. Set model.{key}=FILE.onnx")
        for index, phase in enumerate(self.phases):
            if phase.train != "head":
                raise ValueError(
                    f"phases.{index}.train: a backbone from an ONNX file stays frozen, so no "
                    "gradient phase can train it. Use only `head` phases, or name another model"
                )

    def with_data(self, **settings: Any) -> Self:
        return self.model_copy(update={"data": self.data.model_copy(update=settings)})

    def as_dict(self) -> dict[str, Any]:
        """Every setting that has an effect, as plain values, without the secrets of URLs."""
        unused = {index: phase.unused_keys() for index, phase in enumerate(self.phases)}
        left_out: Any = {"phases": unused, "model": self.model.unused_keys()}
        content = self.model_dump(mode="json", by_alias=True, exclude=left_out)
        for saved, phase in zip(content["phases"], self.phases, strict=True):
            if "batch_size" in saved:
                saved["batch_size"] = phase.batch_size  # JSON mode turns its keys into text
        return shareable(content)
