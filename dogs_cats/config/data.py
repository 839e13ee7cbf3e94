"""The settings for reading a source, and for answering its template."""

from enum import Enum, auto
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    field_validator,
    model_validator,
)

from dogs_cats.config.layout import Capture, Rule
from dogs_cats.config.values import (
    BelowOne,
    Count,
    Number,
    NumberType,
    PathText,
    Section,
    Whole,
    listed,
)


def _rising(value: tuple[float, float]) -> tuple[float, float]:
    if value[0] >= value[1]:
        raise ValueError("should be [black, white], the lower number first")
    return value


def _a_fold(value: object) -> object:
    if isinstance(value, str) and value != "all" and not value.isdecimal():
        raise ValueError("should be `all`, or the number of one fold, from 0")
    return value


def _not_blank(phrase: str) -> str:
    if not phrase.strip():
        raise ValueError("should be a phrase, such as `a plastic bottle`")
    return phrase


BlackAndWhite = Annotated[tuple[float, float], AfterValidator(_rising)]
ClassName = Annotated[str, Field(min_length=1)]
Phrase = Annotated[str, AfterValidator(_not_blank)]


class Reading(Enum):
    """Marks the keys that say what a source means. A run keeps them: see `runs/reading.py`."""

    MEANING = auto()
    """What labels and pixels mean, which holds for any source."""
    FORM = auto()
    """Where a source has its labels and groups. Another source may have them elsewhere."""
    DECISIONS = auto()
    """A table of the user's decisions on single photos."""

    @property
    def keys(self) -> list[str]:
        return [key for key, field in Data.model_fields.items() if self in field.metadata]


class Schema(Section):
    """How to read another tool's TFRecords. What is left out is detected."""

    image_key: str | None = None
    """The feature that holds the image."""
    label_key: str | None = None
    """The feature that holds the label."""
    name_key: str | None = None
    """The feature that holds the file name or id."""
    shape: Annotated[tuple[Count, ...], Field(min_length=2, max_length=3)] | None = None
    """For raw pixels: `[height, width, channels]`, in that order even if the channels are stored first."""
    dtype: NumberType | None = None
    """For raw pixels: their number type, such as `uint8` or `float32`."""
    range: BlackAndWhite | None = None
    """For raw pixels: the values of black and white, such as `[-1, 1]`."""
    channels_first: bool | None = None
    """For raw pixels: true if they are stored one colour plane after another, as in CIFAR."""
    channel_order: Literal["rgb", "bgr"] = "rgb"
    """For raw pixels: `rgb`, or `bgr` for pixels that OpenCV wrote."""
    label_dtype: NumberType | Literal["text", "number"] | None = None
    """For a label that is stored as bytes: its number type, or `text`. Use `number` for a measurement."""
    first_label: Whole | None = None
    """The number of the first class, usually 0 or 1."""


class Data(Section):
    source: PathText | Annotated[tuple[PathText, ...], Field(min_length=1)] | None = None
    """The images: a folder, an archive, a table, TFRecords, an https, s3 or gs URL, `kaggle:SLUG`, or
    `drawn:COUNT` for drawn cats and dogs."""
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")] | None = None
    """The SHA-256 checksum that a downloaded source must have."""
    validation_fraction: BelowOne = 0.1
    """The share of each class to hold out for validation, if the source has no validation split.
    With 0, every image trains and cross-validation gives the score."""
    fold: Annotated[Whole | Literal["all"], BeforeValidator(_a_fold)] | None = None
    """Which of the `data.folds` parts to hold out, counting from 0.
    [`all`](training.md#all-folds) trains one model for each part."""
    folds: Annotated[Count, Field(ge=2)] = 5
    """The number of parts that `data.fold` divides the images into."""
    exclude: Annotated[PathText | None, Reading.DECISIONS] = None
    """A CSV file, such as an edited `suspects.csv`, whose `file` column lists images to leave out."""
    split_seed: Whole = 0
    """Seeds the validation split, the sample of `data.max_images`, and the order of the records."""
    shards: Annotated[Count, Field(le=99_999)] | None = None
    """The number of TFRecord files for the training images. Null is one for every 256 images, up to 1,024."""
    max_images: Annotated[Count, Field(ge=2)] | None = None
    """For a quick try: use a sample of this many labelled images, and as many test images.
    The sample keeps every class."""
    max_skipped_fraction: Annotated[Number, Field(le=1), Reading.MEANING] = 0.05
    """Stop if more than this share of the images in a split is unreadable."""
    classes: Annotated[Annotated[tuple[str, ...], Field(min_length=2)] | None, Reading.MEANING] = (
        None
    )
    """The class names, in the order of their numbers, such as `[cat, dog]`.
    If the source has no labels, the model is made from these names alone."""
    descriptions: Annotated[dict[ClassName, Phrase] | None, Reading.MEANING] = None
    """A phrase for each class whose name says too little to a model that reads text, such as
    `{pet: a plastic bottle}`."""
    rename: Annotated[dict[ClassName, ClassName | None] | None, Reading.MEANING] = None
    """Maps old class names to new ones. `{benign: rest, normal: rest}` merges two classes, and
    `{blurred: null}` leaves one out."""
    target: Annotated[Literal["class", "grade", "number"], Reading.MEANING] = "class"
    """What a label is: a `class`, an ordered `grade` or a [`number`](training.md#grades-and-numbers)."""
    positive_class: Annotated[str | None, Reading.MEANING] = None
    """With two classes, the class to find, such as `malignant`.
    Sensitivity, specificity and the submission refer to this class."""
    layout: Annotated[
        Annotated[tuple[Rule, ...], Field(min_length=1), BeforeValidator(listed)] | None,
        Reading.FORM,
    ] = None
    """[Rules](data.md) that say where labels, splits and groups come from. Null detects them."""
    label_column: Annotated[
        str | Annotated[tuple[str, ...], Field(min_length=2)] | None, Reading.FORM
    ] = None
    """The table's column that holds the labels, if that is not obvious.
    A list names several columns of 0 and 1, one for each label."""
    label_separator: Annotated[Annotated[str, Field(min_length=1)] | None, Reading.MEANING] = None
    """What separates [several labels](data.md#several-labels) in one cell: a character, `space` or `none`.
    Null detects the separator."""
    decimal_mark: Annotated[Literal["point", "comma"] | None, Reading.FORM] = None
    """`point` or `comma`, for numbers such as `1.250` that can be read two ways.
    Null decides from the rest of the column."""
    encoding: Annotated[str | None, Reading.FORM] = None
    """The text encoding of the source's tables and of the file names in a zip, such as `cp1252` or `gbk`.
    Null is UTF-8."""
    corrections: Annotated[PathText | None, Reading.DECISIONS] = None
    """A table with the columns `file` and `label`, such as an edited `suspects.csv`, whose labels replace
    the source's."""
    group_column: Annotated[str | None, Reading.FORM] = None
    """The table's column that holds each image's [group](data.md), such as its patient.
    Null detects the column, and `none` turns groups off."""
    group_pattern: Annotated[Capture | None, Reading.MEANING] = None
    """A regular expression whose first capture is an image's group, such as `^([0-9]+)_`.
    It is searched for in the file's name, or in the file's path if the expression has a `/`."""
    answer_per: Annotated[Literal["image", "group"], Reading.MEANING] = "image"
    """`image` gives an answer for each photo.
    `group` gives [one answer](data.md#several-photos-one-answer) for all the photos of a group."""
    pixel_range: Annotated[BlackAndWhite | None, Reading.MEANING] = None
    """For images of more than 8 bits: the values of black and white, such as `[0, 4095]`.
    Null measures them from the images."""
    record_schema: Annotated[Schema, Reading.MEANING] = Field(default=Schema(), alias="schema")
    _cleared: frozenset[str] = PrivateAttr(frozenset())

    @model_validator(mode="wrap")
    @classmethod
    def _null_clears(cls, content: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Null leaves a key of the reading unset, even one whose default is not null."""
        if not isinstance(content, dict):
            return validate(content)
        names = {cls.model_fields[key].alias or key: key for kind in Reading for key in kind.keys}
        nulls = {
            name
            for name, key in names.items()
            if content.get(name, "") is None and cls.model_fields[key].default is not None
        }
        data = validate({name: value for name, value in content.items() if name not in nulls})
        data._cleared = frozenset(names[name] for name in nulls)
        return data

    @model_validator(mode="before")
    @classmethod
    def _descriptions_by_class(cls, content: Any) -> Any:
        """A list of descriptions is in the order of `classes`."""
        if not isinstance(content, dict) or not isinstance(content.get("descriptions"), list):
            return content
        classes, phrases = content.get("classes"), content["descriptions"]
        if not isinstance(classes, list | tuple) or len(classes) != len(phrases):
            raise ValueError(
                "a list of `descriptions` needs as many `classes`. Or write each with its class, "
                "as in `{pet: a plastic bottle}`"
            )
        return content | {"descriptions": dict(zip(map(str, classes), phrases, strict=True))}

    @field_validator("classes")
    @classmethod
    def _distinct(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if names and len(set(names)) < len(names):
            raise ValueError("should name each class once")
        return names

    @field_validator("encoding")
    @classmethod
    def _known(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError("should be an encoding, such as utf-8, cp1252 or gbk") from None
        return name

    @model_validator(mode="after")
    def _fold_exists(self) -> Self:
        if isinstance(self.fold, int) and self.fold >= self.folds:
            raise ValueError(f"with {self.folds} folds, `fold` should be 0 to {self.folds - 1}")
        return self

    @property
    def given_keys(self) -> set[str]:
        """The keys that the user gave a value, or null."""
        return self.model_fields_set | self._cleared

    @property
    def sources(self) -> tuple[str, ...]:
        return (self.source,) if isinstance(self.source, str) else self.source or ()


class Submission(Section):
    hard_labels: bool = False
    """Write each answer, such as 0 or 1 for the 2013 competition, in place of probabilities."""
    clip: Annotated[Number, Field(lt=0.5)] = 0.0
    """Keep the submission's probabilities at least this far from 0 and 1, such as 0.005."""
