"""The form of a submission: what the download's sample asks for, or else our own."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import are_numbers, natural_key, some
from dogs_cats.config import Submission
from dogs_cats.data.names import NO_IDS, class_name, image_id, is_number, plain
from dogs_cats.data.records import Records
from dogs_cats.kaggle import sample
from dogs_cats.tasks import metrics
from dogs_cats.tasks.task import Task

_WHERE_TO_SET = "Give the setting to `dogs-cats train`, with --restart if the run already exists."
_LEAVE_OUT = f"leave that file out with `ignore` in data.layout. {_WHERE_TO_SET}"
_OR_LEAVE_OUT = f"or {_LEAVE_OUT}"
_FIGURE = re.compile(r"[-+0-9.eE]+(,[0-9]+)?|(?i:nan)")
# Any other word in a heading could turn its meaning round, as in `cancer_free`.
_NEUTRAL_WORD = re.compile(r"is|has|of|class|label|target|score|p|prob(a|ability)?|pred(iction)?")


@dataclass(frozen=True)
class Form:
    """What the cells beside an id hold."""

    cells: Callable[[np.ndarray], list[Any]]
    """From one image's prediction."""
    note: str | None = None


def _chosen(task: Task, row: np.ndarray) -> np.ndarray:
    return np.flatnonzero(task.targets(task.decide(row[None]))[0])


def _scores(task: Task, scored: list[int], settings: Submission, note: str | None = None) -> Form:
    """A cell for each of the classes `scored`: its probability, or else 0 or 1."""
    if settings.hard_labels:
        return Form(lambda row: np.isin(scored, _chosen(task, row)).astype(int).tolist(), note)
    bounds = (settings.clip, 1 - settings.clip)
    return Form(lambda row: row[scored].astype(float).clip(*bounds).tolist(), note)


def _answers(
    task: Task, column: str, spelled: Sequence[str], mark: str = " ", most: int = 1
) -> Form:
    """One cell, with the answer. If `most` or the metric asks for several, with the likeliest."""
    if most == 1 and task.judged_by.startswith("map@"):
        most = int(task.judged_by[4:])
    if most > 1:
        words = np.array([name.replace(mark, "_") for name in spelled])
        note = f"`{column}` lists up to {most} {task.noun}, the likeliest first"
        return Form(lambda row: [mark.join(words[metrics.ranking(row[None], most)[0]])], note)
    note = f"`{column}` is the answer, as in {spelled[-1]}"
    if task.multi_label:
        note = f"`{column}` lists the labels that apply, separated by {mark!r}"
    return Form(lambda row: [mark.join(spelled[n] for n in _chosen(task, row))], note)


def _number(task: Task) -> Form:
    return Form(lambda row: task.decide(row[None]).tolist())


def wanted(records: Records, task: Task | None = None) -> bool:
    """Whether the test split makes a submission: its images must each have an id of their own."""
    return bool(records.splits["test"].names) and not lack_of_ids(records, task)


def are_ids_groups(records: Records, task: Task) -> bool:
    """Whether the ids name groups. With one answer a group they do, unless the sample lists images."""
    if not task.pooling or not (template := records.manifest.template):
        return bool(task.pooling)
    test, theirs = records.splits["test"], template["ids"].split("\n")
    are_images = set(map(image_id, theirs)) >= set(map(image_id, test.names))
    return not are_images or set(map(plain, theirs)) == set(map(plain, test.subjects.tolist()))


def lack_of_ids(records: Records, task: Task | None = None) -> str | None:
    """What is wrong with the test images' ids, and the remedy. `task` replaces the records' own."""
    names, task = records.splits["test"].names, task or records.task
    if task.pooling and (alone := [r.name for r in records.splits["test"].rows if not r.group]):
        return (
            f"With data.answer_per=group a submission answers for groups, but {len(alone):,} test "
            f"images have none: {some(alone, 3)}. Give them groups as the training images have: in "
            "a table with the same column, or by data.group_pattern or `{group}` in data.layout."
        )
    if are_ids_groups(records, task):
        return None
    if records.manifest.ids_made_up:
        return NO_IDS
    uses = Counter(map(image_id, names))
    if repeated := [name for name in names if uses[image_id(name)] > 1]:
        return (
            f"Test images share their ids ({some(sorted(repeated, key=image_id))}), and a submission "
            f"has one row an id. Rename them; or if there is a sample submission, {_LEAVE_OUT}"
        )
    return None


def check(records: Records) -> None:
    """Raises UserError unless a model of these records could write the submission that is due."""
    if sample.is_competition(records) and (problem := lack_of_ids(records)):
        raise UserError(problem)
    if (template := records.manifest.template) and wanted(records):
        if records.manifest.classes_named:
            of_sample(records, records.task, records.label_numbers, Submission())
        else:
            _check_ids(records, records.task, template)


def is_followed(submission: Path, records: Records) -> bool:
    """Whether a file that was written earlier has the columns and the ids of today's sample."""
    if not ((template := records.manifest.template) and submission.exists()):
        return True
    heading, *rows = csv.reader(submission.read_text("utf-8").splitlines())
    return "\n".join(heading) == template["columns"] and template["ids"] == "\n".join(
        row[template.get("id_column", 0)] for row in rows
    )


def _check_ids(records: Records, task: Task, template: dict[str, Any]) -> None:
    test, unreadable = records.splits["test"], records.unreadable("test")
    if are_ids_groups(records, task):
        groups = {plain(group): group for group in test.subjects.tolist()}
        ours = set(groups.values())
        theirs = {groups.get(plain(text), text) for text in template["ids"].split("\n")}
        if len(theirs - ours) <= len(unreadable):  # an unreadable image's group is not known
            theirs &= ours
    else:
        ours = set(map(image_id, [*test.names, *unreadable]))
        theirs = set(map(image_id, template["ids"].split("\n")))
    gaps = {"have no test image": theirs - ours, "are not in it": ours - theirs}
    if problems := [
        f"{len(ids):,} ids {what} ({some(sorted(ids, key=natural_key))})"
        for what, ids in gaps.items()
        if ids
    ]:
        raise UserError(
            f"The submission would not match {template['file']}, so Kaggle would reject it: "
            f"{'; '.join(problems)}. Download the data again, or remove that file."
        )


def without_sample(
    task: Task, numbers: dict[str, int], settings: Submission
) -> tuple[list[str], Form]:
    """The columns beside the id, and their form. Two classes get one probability, and more each one."""
    classes, settings = task.classes, _for_metric(task, [], settings)
    if not task.has_confidence:
        return ["label"], _number(task)
    if len(classes) == 2 and not task.multi_label:
        heading, scored = "label", _class_meant("", task, numbers, settings)
        if scored is None:  # nothing says which is meant, so the heading must
            scored = classes.index("dog") if "dog" in classes else 1
            heading = classes[scored]
        return [heading], _of_one_class(task, heading, scored, settings)
    if settings.hard_labels and not task.multi_label:
        return ["label"], _answers(task, "label", classes)
    return list(classes), _scores(task, list(range(len(classes))), settings)


def _has_fractions(cells: list[str]) -> bool:
    return any(re.search(r"[.,][0-9]*[1-9]", cell) for cell in cells)


def _for_metric(task: Task, cells: list[str], settings: Submission) -> Submission:
    """A metric such as accuracy gets answers, unless the sample's `cells` show probabilities."""
    is_hard = task.is_judged_on_answers and not _has_fractions(cells)
    return settings.model_copy(update={"hard_labels": settings.hard_labels or is_hard})


def _of_one_class(task: Task, column: str, scored: int, settings: Submission) -> Form:
    name = task.classes[scored]
    is_usual = name == "dog" and "cat" in task.classes
    note = None if is_usual else f"`{column}` is for the class {name}"
    return _scores(task, [scored], settings, note)


def _class_meant(
    column: str, task: Task, numbers: dict[str, int], settings: Submission
) -> int | None:
    """Which of two classes the column is for, or None if nothing says.

    It is the class in the heading, or else the positive class, the higher label number, or dog.
    """
    classes, stated = task.classes, task.positive_class
    if not column or (named := _class_of(column, classes, {})) is None:
        named = _mentioned(column, classes)
    if stated and named is not None and classes[named] != stated:
        raise UserError(
            f"The sample submission's `{column}` is for the class {classes[named]}, but "
            f"data.positive_class is {stated}. Set data.positive_class={classes[named]}, {_OR_LEAVE_OUT}"
        )
    if named is not None:
        return named
    # An answer is spelled as its class is: writing 1 for the class 0 would turn each one round.
    if stated and not (settings.hard_labels and set(classes) == {"0", "1"}):
        return classes.index(stated)
    own = [str(numbers.get(name, name)) for name in classes]
    if all(re.fullmatch(r"[-+]?[0-9]+", each) for each in own):
        return 1 if int(own[1]) > int(own[0]) else 0
    return classes.index("dog") if set(classes) == {"cat", "dog"} else None


def _order_unknown(file: str, column: str, classes: Sequence[str]) -> UserError:
    return UserError(
        f"{file} has numbers in `{column}`, and does not say which class a number means. List the "
        f"classes in the order of the competition's numbers, from 0: "
        f"data.classes=[{','.join(classes)}]. {_WHERE_TO_SET}"
    )


def _class_unknown(file: str, column: str, classes: Sequence[str]) -> UserError:
    return UserError(
        f"{file} has numbers in `{column}`, and does not say which class they are for. Name it: "
        f"data.positive_class={classes[0]} or data.positive_class={classes[1]}. Or list it "
        f"last, as in data.classes=[{classes[1]},{classes[0]}]. {_WHERE_TO_SET}"
    )


def _mentioned(heading: str, classes: Sequence[str]) -> int | None:
    """Which of two classes a heading such as `has_cancer` or `CancerProbability` is for."""

    def words(text: str) -> str:
        parts = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))
        return f" {' '.join(map(class_name, parts)).casefold()} "

    text, names = words(heading), [words(name) for name in classes]
    found = [n for n, name in enumerate(names) if name.strip() and name in text]
    if set(classes) == {"cat", "dog"} and len(found) == 1:  # data.classes cannot reorder these
        is_denied = re.search(r" (no|not|non|without)$", text.partition(names[found[0]])[0])
        return 1 - found[0] if is_denied else found[0]
    other_words = {n: text.replace(names[n], " ", 1).split() for n in found}
    found = [n for n in found if all(map(_NEUTRAL_WORD.fullmatch, other_words[n]))]
    return found[0] if len(found) == 1 else None


def _class_of(text: str, classes: Sequence[str], numbers: dict[str, int]) -> int | None:
    """The class that a heading or a cell means: by its name, however spelled, or by its number."""

    def squeezed(name: str) -> str:
        return re.sub(r"[\s_-]+", "", class_name(name)).casefold()

    if text in classes:
        return classes.index(text)
    number = re.fullmatch(r"(?i)(?:class|label|target|prob|[cp])?[-_ ]?([0-9]+)", text)
    found = [n for n, name in enumerate(classes) if squeezed(name) == squeezed(text)] or [
        n for n, name in enumerate(classes) if number and str(numbers.get(name, name)) == number[1]
    ]
    return found[0] if len(found) == 1 else None


def of_sample(records: Records, task: Task, numbers: dict[str, int], settings: Submission) -> Form:
    """Raises UserError if the sample has other ids, or asks for what these classes cannot give."""
    template = records.manifest.template or {}
    _check_ids(records, task, template)
    file, columns = template["file"], template["columns"].split("\n")
    del columns[template.get("id_column", 0)]
    classes, cells = task.classes, template.get("cells", [])
    settings = _for_metric(task, cells, settings)
    if not task.has_confidence:
        if len(columns) > 1 or not all(map(_FIGURE.fullmatch, cells)):
            raise UserError(
                f"{file} does not ask for one number. Change data.target, {_OR_LEAVE_OUT}"
            )
        return _number(task)
    if len(columns) == 1:
        lists = [cell for cell in cells if _is_list(cell, task, numbers)]
        marks = (each for each in "|;, " if any(each in cell for cell in lists))
        mark = next(marks, records.manifest.label_separator or " ")
        if lists or task.multi_label:
            return _of_lists(file, columns[0], lists or cells, task, numbers, mark)
        return _of_one_column(file, columns[0], cells, task, numbers, settings)
    found = [_class_of(column, classes, numbers) for column in columns]
    scored = [each for each in found if each is not None]
    if sorted(scored) != list(range(len(classes))) or len(scored) < len(columns):
        raise UserError(
            f"{file} has the columns {some(columns, 10)}, but the classes are {some(classes, 10)}. "
            f"If those are numbers, name them in data.classes; {_OR_LEAVE_OUT}"
        )
    return _scores(task, scored, settings)


def _is_list(cell: str, task: Task, numbers: dict[str, int]) -> bool:
    """Whether a sample's cell lists classes. Two unknown words, as in `not sure`, are no list."""
    parts = re.split(r"[|;, ]+", cell.strip())
    if len(parts) == 1 or _class_of(cell, task.classes, numbers) is not None:
        return False
    if task.multi_label or len(parts) > 2:
        return True
    known = (_FIGURE.fullmatch(p) or _class_of(p, task.classes, {}) is not None for p in parts)
    return any(known) and not _FIGURE.fullmatch(cell)


def _of_lists(
    file: str, column: str, cells: list[str], task: Task, numbers: dict[str, int], mark: str
) -> Form:
    """The form for a column of lists.

    With several labels, it lists those that apply. Otherwise it lists the likeliest classes, as many
    as the longest of the sample's `cells` has.
    """
    lists = [[part.strip() for part in cell.split(mark) if part.strip()] for cell in cells]
    parts, classes = [part for each in lists for part in each], task.classes
    if _has_fractions([part for part in parts if _FIGURE.fullmatch(part) and part not in classes]):
        raise UserError(
            f"{file} has scores inside its lists, as in {cells[-1]}, which cannot be written. Make "
            f"the file from `dogs-cats predict`, and leave the sample out with `ignore` in data.layout."
        )
    spelled = [str(numbers.get(name, name)) for name in classes]
    if not all(map(is_number, parts)):
        spelled = _spelled_like({_class_of(part, classes, {}): part for part in parts}, classes)
    elif parts and not all(map(is_number, spelled)):
        raise _order_unknown(file, column, classes)
    return _answers(task, column, spelled, mark, 1 if task.multi_label else max(map(len, lists)))


def _of_one_column(
    file: str,
    column: str,
    cells: list[str],
    task: Task,
    numbers: dict[str, int],
    settings: Submission,
) -> Form:
    """`cells` are some of the sample's own. Whole numbers there may stand for any kind of answer."""
    classes, words = task.classes, [cell for cell in cells if not _FIGURE.fullmatch(cell)]
    spelled = {_class_of(word, classes, {}): word for word in words}
    own = [str(numbers.get(name, name)) for name in classes]
    if spelled.keys() - {None}:
        return _answers(task, column, _spelled_like(spelled, classes))
    if words:  # one word beside many classes is only a placeholder, such as `unknown`
        if len(words) == 1 and len(classes) > 2 and not are_numbers(classes):
            return _answers(task, column, classes)
        raise UserError(
            f"{file} has answers such as {words[0]}, but the classes are {some(classes)}. Give them "
            f"the sample's names (for numbers, with data.classes), {_OR_LEAVE_OUT}"
        )
    are_own = are_numbers(own) and set(own) != {"0", "1"} and cells and set(cells) <= set(own)
    if len(classes) == 2 and not are_own:
        if (scored := _class_meant(column, task, numbers, settings)) is None:
            raise _class_unknown(file, column, classes)
        return _of_one_class(task, column, scored, settings)
    if _has_fractions(cells) and not are_own:
        could_be_probabilities = all(re.match(r"0?[.,]|[01]$", cell) for cell in cells)
        if not are_numbers(own) or (could_be_probabilities and task.target == "class"):
            raise UserError(
                f"{file} asks for one fraction an image, such as {cells[-1]}, but there are "
                f"{len(classes)} classes. If the labels are measurements, set data.target=number. "
                f"Otherwise check them, {_OR_LEAVE_OUT}"
            )
        values = np.array(own, float)
        return Form(lambda row: [float(row @ values)], f"`{column}` is the expected label")
    if cells and not are_numbers(own):
        raise _order_unknown(file, column, classes)
    return _answers(task, column, own if are_numbers(own) else classes)


def _spelled_like(spelled: dict[int | None, str], classes: Sequence[str]) -> list[str]:
    """The classes as the sample spells them. We read `Cats` as `cat`, so its dog is `Dogs`."""
    answers = [spelled.get(n, name) for n, name in enumerate(classes)]
    pets = [word for word in spelled.values() if class_name(word) in ("cat", "dog")]
    for n, name in enumerate(classes):
        if pets and n not in spelled and name in ("cat", "dog"):
            cased = (b.upper() if a.isupper() else b for a, b in zip(pets[0], name, strict=False))
            answers[n] = "".join(cased) + pets[0][3:]
    return answers
