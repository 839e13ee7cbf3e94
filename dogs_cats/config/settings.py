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
    """The architecture: `resnet18`, `dinov2_small`, `onnx` (any ONNX file), ...; or `auto`, to choose one."""
    weights: PathText | None = "imagenet"
    """`imagenet` (its publisher's), null (random), a Hugging Face repo, a `.safetensors` or `.onnx` file, or a run."""
    candidates: Annotated[
        tuple[Pretrained, ...], Field(min_length=1), BeforeValidator(_each_named)
    ] = tuple(
        Pretrained(name=name)
        for name in (MOBILENET, "dinov2_small", SIGLIP, "dinov2_base", "dinov2_large")
    )
    """What `auto` chooses from, the fastest first. Each is a name, or `{name, weights}`."""
    time_budget_seconds: Positive | None = None
    """How long an `auto` run may take. Null tries two candidates; more with few labels, or on a GPU."""
    thorough: bool = False
    """Let `auto` take up to about ten times as long, to try SigLIP 2, tuning, a fine-tuned ResNet and a larger view."""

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
    """What trains: the `head` alone, a stage and all above it, `all`, or with `auto` what suits the model."""
    image_size: ImageSize = 224
    """The side of the square that the network sees, in pixels."""
    eval_crop_fraction: Share | None = 1.0
    """The share of the short side that the centre crop keeps; null squeezes the whole image in."""
    eval_views: tuple[View, ...] = ()
    """Test-time augmentation: average over these `{size, crop_fraction, flip}`, not that one crop."""
    class_weights: Literal["balanced"] | None = None
    """`balanced` makes every class count equally, however few its images."""

    folds: Annotated[Count, Field(ge=2)] = 5
    """Folds of the cross-validation."""
    c_values: Annotated[tuple[Positive, ...], Field(min_length=1), BeforeValidator(listed)] = (
        1.0,
        3.0,
        10.0,
        30.0,
        100.0,
    )
    """The inverse regularisation strengths that cross-validation chooses from."""
    frozen_precision: Literal["auto", FrozenFormat] | None = None
    """Compute features with OpenVINO on a CPU: `int8`, `bfloat16`, `float32` or `auto`. Null uses TensorFlow."""

    gentle: bool = False
    """Choose the unset keys for photos that the pretrained model knows well, such as pets: one epoch at a low rate."""
    train_image_size: ImageSize | None = None
    """The side of the random crops in training; null is `image_size`. Smaller crops train faster."""
    epochs: Positive = 3.0
    """Passes over the training images; fractions work."""
    batch_size: Count | dict[Whole, Count] = 64
    """Images a step, over all devices; or a schedule by the phase's steps: `{0: 32, 500: 64}`."""
    optimizer: Literal["adamw", "sgd", "rmsprop"] = "adamw"
    """`adamw`, `sgd` or `rmsprop`."""
    learning_rate: Positive | None = 5e-4
    """The peak rate; null suits `adamw` and the model that the phase starts from."""
    learning_rate_batch_size: Count | None = None
    """If set, the rate is multiplied by `batch_size` over this."""
    momentum: BelowOne = 0.9
    """Momentum, and AdamW's first beta."""
    epsilon: Positive = 1e-8
    """What `adamw` and `rmsprop` add to their denominator."""
    weight_decay: Number = 1e-4
    """Decoupled for `adamw`, else an L2 term in the loss. Spares BatchNorm and biases."""
    warmup_epochs: Number | None = None
    """The length of the linear warm-up; null is a tenth of the phase."""
    schedule: Literal["cosine", "step", "constant"] = "cosine"
    """The rate after warm-up: `cosine`, `step` or `constant`."""
    decay_epochs: Annotated[tuple[Positive, ...], BeforeValidator(listed)] = ()
    """For `step`: the epochs at which the rate falls."""
    decay_factor: Share = 0.1
    """For `step`: what the rate is multiplied by each time."""
    label_smoothing: BelowOne = 0.0
    """The share of each label spread evenly over all classes."""
    distill_from: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()
    """Published models, such as `siglip2_base`, whose answers are learned in place of the labels."""
    moving_average_decay: BelowOne | None = None
    """If set, a moving average of the weights is what is evaluated and kept."""
    freeze_batch_norm: bool = False
    """Keep BatchNorm's statistics fixed in the stages that train, too."""
    batch_norm_momentum: BelowOne = 0.9
    """The decay of BatchNorm's moving statistics."""
    min_crop_area: Share | None = 0.35
    """The least share of an image that the random crop keeps; null shows what evaluation sees."""
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    """How random crops are resized. `bicubic`, as in evaluation, scores better; `bilinear` is faster."""
    flip: bool = True
    """Mirror half of the training images."""
    epochs_between_evals: Positive = 1.0
    """How often to evaluate. The end of a phase is always evaluated."""
    stop_threshold: Share | None = None
    """End the phase once validation accuracy reaches this."""
    patience: Count | None = None
    """End the phase after this many evaluations without a better log loss."""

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
    """GPUs to use on each host; null is all that are visible, 0 is the CPU."""
    precision: NumberFormat | None = None
    """`float32`, `bfloat16` or `float16`; null is mixed precision on a GPU, `float32` on a CPU."""
    xla: bool | None = None
    """Compile with XLA; null is yes on a GPU, no on a CPU."""
    cpu_devices: Count = 1
    """Split the CPU into this many devices, to try a distributed run without GPUs."""
    inference_batch_size: Count | None = None
    """Images a device takes at once in `head` phases and prediction; null suits the device."""
    num_readers: Count | None = None
    """Shards read at the same time; null lets `tf.data` tune it."""
    num_preprocessing_threads: Count | None = None
    """Threads that decode and crop; null is one a core."""
    intra_op_threads: Count | None = None
    """Threads within one operation; null is one a core."""
    inter_op_threads: Count | None = None
    """Operations that run at the same time; null is 2 on a lone CPU, else TensorFlow's choice."""


def _a_metric(name: str) -> str:
    if not re.fullmatch("|".join(METRICS).replace("K", "[1-9][0-9]{0,3}"), name.lower()):
        raise ValueError(f"should be one of {', '.join(METRICS)}, with a number for K")
    return name.lower()


class Config(Section):
    """Every setting of a run. `load_config` makes one, and docs/configuration.md lists the keys."""

    model_dir: PathText = "runs/default"
    """The run folder, on this machine or as an s3 or gs URL."""
    seed: Whole = 0
    """Seeds the initial weights, the shuffling, the augmentation and the folds."""
    engine: Literal["native", "estimator"] = "native"
    """What runs gradient phases: `native`, or a real `tf.estimator.Estimator`."""
    metric: Annotated[str, AfterValidator(_a_metric)] | None = None
    """[What you are judged by](training.md#metrics), such as `auc`, `f1`, `kappa`, `map@5` or `rmse`."""
    data: Data = Data()
    model: ModelChoice = ModelChoice()
    phases: Annotated[tuple[Phase, ...], Field(min_length=1)] = (Phase(),)
    runtime: Runtime = Runtime()
    submission: Submission = Submission()
    use_synthetic_data: bool = False
    """Gradient phases repeat one batch of noise, to time the model without its input."""
    max_train_steps: Whole | None = None
    """Stop after this many gradient steps in all. Raise it to go on."""
    max_train_minutes: Positive | None = None
    """Stop once gradient phases have taken this long in all. Raise it to go on."""
    log_every_steps: Count = 20
    """Steps between lines of `metrics.jsonl`. Unset, it is fewer where a phase has under 400 steps."""
    checkpoint_every_steps: Count = 500
    """Steps between checkpoints."""
    checkpoint_every_minutes: Positive = 10.0
    """The longest time between checkpoints."""
    keep_checkpoints: Annotated[Count, Field(ge=2)] = 2
    """How many checkpoints stay on disk."""
    profile_steps: tuple[Count, Count] | None = None
    """`[first, last]`: record these steps for TensorBoard's profiler."""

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
