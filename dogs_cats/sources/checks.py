"""What refuses a table of examples before any image is read. `inspect` and `train` share it."""

from collections import Counter
from collections.abc import Iterable

from dogs_cats import tasks
from dogs_cats.base.errors import UserError
from dogs_cats.base.text import are_numbers, some
from dogs_cats.config import Data
from dogs_cats.data.names import NO_IDS, image_id
from dogs_cats.sources import grouping, label_sets, renaming
from dogs_cats.sources.examples import Example, ExampleTable
from dogs_cats.sources.label_sets import Measurement
from dogs_cats.sources.tables.cell_checks import are_mostly_unique

_FEW_CLASSES = 20


def for_training(listing: ExampleTable, data: Data) -> None:
    """Raises the UserError that `train` would."""
    for_converting(listing, data)
    stored = label_sets.task_of(listing.labels())
    labels = [each.label for each in listing.examples if each.split != "test"]
    names = [
        (label,) if isinstance(label, Measurement) else label_sets.names_in(label)
        for label in labels
    ]
    tasks.for_target(stored, stored.encoded(names), data, renaming.class_order(listing))


def for_converting(listing: ExampleTable, data: Data) -> None:
    """As `for_training`, but `data.target` may still be left open."""
    check_classes(listing.examples, listing.label_advice)
    check_ids(listing.examples, data)
    tested = {each.label for each in listing.examples if each.split == "test"}
    # Test images with no label, or all with one placeholder, are there to be submitted.
    if listing.ids_made_up and (None in tested or len(tested) == 1 or listing.template):
        raise UserError(NO_IDS)
    for_scoring(listing, data)
    _check_cells_recur(listing, data)


def _check_cells_recur(listing: ExampleTable, data: Data) -> None:
    """Serial numbers and remarks are no classes, whatever their column is headed."""
    cells = label_sets.all_names(each.label for each in listing.examples)
    is_stated = data.classes or "target" in data.model_fields_set
    from_table = any("label_column" in rule for rule in listing.layout)
    seldom_recur = len(set(cells)) > _FEW_CLASSES and are_mostly_unique(cells)
    if from_table and seldom_recur and not is_stated and not are_numbers(cells):
        raise UserError(
            f"{listing.reading[0]} Most of them occur only once, such as {some(cells, 3)}, so they "
            "do not look like classes. Name another column in data.label_column; or if they are "
            "classes, set data.target=class."
        )


def for_scoring(listing: ExampleTable, data: Data) -> None:
    """What any labelled images must pass, whether they are trained on or not."""
    if data.target == "number" and not label_sets.any_sets(listing.labels()):
        tasks.require_numbers(listing.classes())
    grouping.check_pattern(listing.examples, data)
    if data.answer_per == "group":
        grouping.check_one_label(listing.examples)


def check_classes(examples: list[Example], advice: str = "") -> None:
    """Raises UserError unless `examples` can train a classifier."""
    training = [example for example in examples if example.split == "train"]
    classes = {example.label for example in training}
    if not training:
        raise UserError(
            "The source has no training images, only validation or test ones. "
            "Give the folder or archive that holds them all."
        )
    remedy = (
        "Put the images in a folder for each class, name them like cat.0.jpg, add a table of file "
        "and label, or state data.layout. For TFRecords, check data.schema.label_key."
    )
    if advice:
        remedy += f"\n{advice}"
    for example in examples:
        if example.label is None and example.split != "test":
            raise UserError(
                f"Found no labels for images such as {example.name}. {remedy}\nTo label photos in a "
                "browser, give them to `dogs-cats label`; then give its file as data.corrections. "
                "Or let `train` go by the classes' names alone, as with data.classes=[glass,metal]."
            )
    if len(classes) < 2:
        if isinstance(training[0].label, Measurement):
            raise UserError(
                f"Every training image has the number {training[0].label}, so there is nothing to learn."
            )
        raise UserError(f"Found only one class, {training[0].label}; training needs two. {remedy}")
    if label_sets.any_sets(classes) and len(names := set(label_sets.all_names(classes))) < 2:
        raise UserError(
            f"Found only one label, {some(names)}. To tell it from its absence, give a column "
            "that holds one of two classes, such as 0 and 1, for every image."
        )


def check_ids(examples: Iterable[Example], data: Data) -> None:
    if data.answer_per == "group":  # then the ids are groups, and each may have its own 1.jpg
        return
    names = [each.name for each in examples if each.split == "test" and each.label is None]
    for repeated, count in Counter(map(image_id, names)).most_common(1):
        if count > 1:
            holders = some(name for name in names if image_id(name) == repeated)
            raise UserError(
                f"Test images share the id {repeated}: {holders}. "
                "A submission has one row an id, so rename or remove all but one."
            )
