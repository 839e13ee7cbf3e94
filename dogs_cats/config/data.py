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
    """Bare pixels: `[height, width, channels]`, in that order even if stored channels first."""
    dtype: NumberType | None = None
    """Bare pixels: their number type."""
    range: BlackAndWhite | None = None
    """Bare pixels: the values of black and white, such as `[-1, 1]`."""
    channels_first: bool | None = None
    """Bare pixels: true if stored one colour plane after another, as CIFAR is."""
    channel_order: Literal["rgb", "bgr"] = "rgb"
    """Bare pixels: `bgr` for what OpenCV wrote."""
    label_dtype: NumberType | Literal["text", "number"] | None = None
    """A label stored as bytes: its number type, or `text`. A measurement is a `number`."""
    first_label: Whole | None = None
    """The number of the first class, usually 0 or 1."""


class Data(Section):
    source: PathText | Annotated[tuple[PathText, ...], Field(min_length=1)] | None = None
    """An archive, a folder, an https, s3 or gs URL, `kaggle:SLUG`, `drawn:COUNT`, or TFRecords."""
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")] | None = None
    """The checksum that a download must have."""
    validation_fraction: BelowOne = 0.1
    """The share of each class held out, where the source has no validation split."""
    fold: Annotated[Whole | Literal["all"], BeforeValidator(_a_fold)] | None = None
    """Hold out this one of `folds` parts, from 0; or [`all`](training.md#all-folds), each in turn."""
    folds: Annotated[Count, Field(ge=2)] = 5
    """The number of parts for `fold`."""
    exclude: Annotated[PathText | None, Reading.DECISIONS] = None
    """A CSV file, such as an edited `suspects.csv`, whose `file` column lists images to leave out."""
    split_seed: Whole = 0
    """Seeds the validation split, the sample and the order of the records."""
    shards: Annotated[Count, Field(le=99_999)] | None = None
    """The number of training shards; null is one for every 256 images, up to 1,024."""
    max_images: Annotated[Count, Field(ge=2)] | None = None
    """For a quick try: a sample of this many labelled images, and as many test ones. It keeps every class."""
    max_skipped_fraction: Annotated[Number, Field(le=1), Reading.MEANING] = 0.05
    """Stop if more than this share of a split is unreadable."""
    classes: Annotated[Annotated[tuple[str, ...], Field(min_length=2)] | None, Reading.MEANING] = (
        None
    )
    """The classes in the order of their numbers, such as `[cat, dog]`. With no labels, these names make the run."""
    descriptions: Annotated[dict[ClassName, Phrase] | None, Reading.MEANING] = None
    """A phrase for each class whose name says too little, such as `{pet: a plastic bottle}`."""
    rename: Annotated[dict[ClassName, ClassName | None] | None, Reading.MEANING] = None
    """Old class names to new ones, such as `{benign: rest, normal: rest}`; null leaves a class out."""
    target: Annotated[Literal["class", "grade", "number"], Reading.MEANING] = "class"
    """What a label is: a `class`, an ordered `grade` or a [`number`](training.md#grades-and-numbers)."""
    positive_class: Annotated[str | None, Reading.MEANING] = None
    """Of two classes, the one to find: for sensitivity, specificity and the submission."""
    layout: Annotated[
        Annotated[tuple[Rule, ...], Field(min_length=1), BeforeValidator(listed)] | None,
        Reading.FORM,
    ] = None
    """[Rules](data.md) that say where labels, splits and groups come from; null detects them."""
    label_column: Annotated[
        str | Annotated[tuple[str, ...], Field(min_length=2)] | None, Reading.FORM
    ] = None
    """The column of a table that holds the labels, where that is not plain; or a list of 0/1 columns."""
    label_separator: Annotated[Annotated[str, Field(min_length=1)] | None, Reading.MEANING] = None
    """The mark between [labels](data.md#several-labels) in a cell: a character, `space` or `none`; null detects it."""
    decimal_mark: Annotated[Literal["point", "comma"] | None, Reading.FORM] = None
    """For numbers such as `1.250` that can be read two ways: `point` or `comma`; null takes it from the column."""
    encoding: Annotated[str | None, Reading.FORM] = None
    """The encoding of the source's tables and of a zip's names, such as `cp1252` or `gbk`; null is UTF-8."""
    corrections: Annotated[PathText | None, Reading.DECISIONS] = None
    """A table of `file,label`, such as an edited `suspects.csv`, that overrides the source's labels."""
    group_column: Annotated[str | None, Reading.FORM] = None
    """The column of each image's [group](data.md), such as its patient; null detects it, and `none` finds no groups."""
    group_pattern: Annotated[Capture | None, Reading.MEANING] = None
    """A regular expression, searched in each file's name (with a `/`, its path), whose first capture is its group."""
    answer_per: Annotated[Literal["image", "group"], Reading.MEANING] = "image"
    """`group` gives [one answer](data.md#several-photos-one-answer) for all the photos of a group."""
    pixel_range: Annotated[BlackAndWhite | None, Reading.MEANING] = None
    """Pixels of more than 8 bits: the values of black and white, such as `[0, 4095]`; null measures them."""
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
    """Write the likeliest class, such as 0 or 1 for the 2013 competition, in place of probabilities."""
    clip: Annotated[Number, Field(lt=0.5)] = 0.0
    """Keep probabilities at least this far from 0 and 1, such as 0.005."""
