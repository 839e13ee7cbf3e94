"""Subjects that paths show: `benign/patient12/1.png`, or `p017_left.jpg` beside `p017_right.jpg`.

There is one rule. A part of the path names subjects if its values recur, there are enough of them
to hold some out, and they are not the class, the split, a date or a camera's own word.
"""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import natural_key, some
from dogs_cats.config import Data
from dogs_cats.data import images
from dogs_cats.data.names import plain
from dogs_cats.sources import spelling, split_names
from dogs_cats.sources.examples import Example
from dogs_cats.sources.label_sets import Measurement

FEWEST = 5
"""Fewer groups than this leave too little to hold out."""
UNRELATED = "data.group_column=none"
_FEWEST_WORDS = 8  # a few words at the start of names are cameras or web sites
_MOST_IMAGES_OF_A_WORD = 100  # a word with more is a kind of thing, as in Abyssinian_100.jpg
_LEAST_SHARE_RECURRING = 0.25

_STORAGE = (
    r"images?|imgs?|photos?|pics?|pictures?|files?|data|raw|jpe?g|png|unknown|unlabell?ed|"
    r"fold|cam|camera|dcim|dsc[nf]?|pxl|screenshot|download|frames?"
)
_NO_SUBJECT = re.compile(
    rf"(?i)({_STORAGE})([-_ ]?\d{{1,3}})?|n\d{{8}}|\d+x\d+|\d+px|"  # n01440764 is an ImageNet class
    r"(batch|set|part|shard|chunk)[-_ ]?\d*|"
    r"\d{3}_?(canon|nikon|apple|msdcf|gopro|media|olymp|pana|fuji|andro)"
)
_DATE = re.compile(
    r"(?i)(img|vid)?(19|20)\d\d([-_. ]?[01]\d([-_. ]?[0-3]\d([-_T ]?\d{4,9})?)?)?|"
    r"\d\d?[-_. ]\d\d?[-_. ](19|20)\d\d"
)
_DATE_AHEAD = r"(?!\d\d?[-_.]\d\d?[-_.](?:19|20)\d\d\D)"
_CAMERA_NUMBER = re.compile(r"10\d")  # 100_1234.jpg
_NUMBERED = re.compile(r"\D*\d+")
_ENDING = re.compile(r"(_[a-z]+\.rf\.\w+)?\.\w+$")  # the extension, after any hash of Roboflow's

Scope = Literal["source", "class", "split"]
"""Within what a subject's name is its own."""


@dataclass(frozen=True)
class _Part:
    """A part of a path, as three regular expressions in a row."""

    before: str
    subject: str
    after: str
    is_folder: bool = False

    def pattern(self, scope: Scope = "source") -> str:
        """As `data.group_pattern` takes it."""
        if scope == "source":
            start = "(?:^|/)" if self.is_folder else "^"
            return f"{start}{self.before}({self.subject}){self.after}"
        start = "(?:^|/)((?:[^/]+/)?" if scope == "class" else "^((?:.*/)?"
        end = "" if self.is_folder else "[^/]*$"
        return f"{start}{self.before}{self.subject}){self.after}{end}"


_WORDS, _NUMBER = r"(?:[^\d/]*[-_. ])?", r"[^-_. /\d]*\d[^-_. /]*"
_FOLDERS = [_Part("", "[^/]+", "/[^/]+" * depth + "$", is_folder=True) for depth in (4, 3, 2, 1)]
_FIRST_NUMBER = _Part(_WORDS + _DATE_AHEAD, _NUMBER, "")  # p017_left.jpg
_SECOND_NUMBER = _Part(f"{_WORDS}{_NUMBER}[-_. ]{_WORDS}", _NUMBER, "")  # class0_17_2.jpg
_LATER_CODE = _Part(r"[^/]*?\d[-_. ]+", r"[A-Za-z]+\d+", "[-_. ]")  # 20240105_p017_left.jpg
_LAST_CODE = _Part(  # left_patient17.jpg
    r"[^/\d]*[-_. ]", r"(?i:patient|subject|participant|person|case|p)[-_ ]?\d+", r"\.\w+$"
)
_FIRST_WORDS = _Part("", r"[^\d/]*[^-_. (\d/]", r"[-_. (]+\d")  # mary_ann_3.jpg
_FIRST_WORD = _Part("", r"[^-_. \d/]+", r"[-_ ]")  # mary_left.jpg


@dataclass(frozen=True)
class Subjects:
    by_image: dict[str, str]
    patterns: list[str]
    """What finds them again in another source, as a layout's `subjects`."""
    description: str


def is_for_paths(pattern: str) -> bool:
    """Whether a `data.group_pattern` has a `/`, other than in a set such as `[^/]`."""
    return "/" in re.sub(r"\[[^]]*]", "", pattern)


def find(
    examples: Sequence[Example], spare: Sequence[Example], data: Data, for_training: bool
) -> Subjects | None:
    """Raises UserError, if `for_training`, where the paths can be read in two ways.

    The `spare` images, which a correction may yet label, get subjects but decide nothing.
    """
    # Records and Parquet rows without a file's name are named after their shard.
    examples = [each for each in examples if not each.place or images.SUFFIXES.search(each.name)]
    judged = [each for each in examples if each.split != "test" or not for_training]
    candidates = _candidates(judged, data)
    usable = [each for each in candidates if each.are_enough]
    if not usable:
        if for_training and (few := [each for each in candidates if each.look_numbered]):
            raise few[0].question(f"there are only {len(few[0].sizes)}", ["source", "class"])
        return None
    patterns = [each.part.pattern() for each in usable]
    by_image = named_by(patterns, [*examples, *spare], data)
    if for_training:
        _check_nested(usable)
        _check_splits(usable[0], by_image, examples)
    return Subjects(by_image, patterns, usable[0].description(by_image))


def named_by(patterns: Sequence[str], examples: Sequence[Example], data: Data) -> dict[str, str]:
    """Each image's subject, by the first pattern that finds one: a patient holds several studies.

    A class's name is no subject, but subject 1 may be in the class 1.
    """
    found, spelled = dict[str, str](), cache(plain)
    is_no_subject, classes = cache(_is_no_subject), set(map(plain, spelling.in_settings(data)))
    for search in map(_searcher, reversed(patterns)):
        own, subjects = {}, set()
        for example in examples:
            if (match := search(example.name)) and (value := match[1]) and not is_no_subject(value):
                name = spelled(value)
                if value.isdecimal() or (
                    name not in classes and name != spelled(example.label or "")
                ):
                    own[example.name] = value
                    if not value.isdecimal() or _rest(match):
                        subjects.add(value)
        # 17.jpg is a serial number, unless there is also a 17_2.jpg.
        found |= {name: value for name, value in own.items() if value in subjects}
    return found


def are_shown(pattern: str, examples: Sequence[Example], data: Data) -> bool:
    """Whether a pattern that one source's subjects follow fits another source, however small."""
    found = named_by([pattern], examples, data)
    fitting = sum(each.name in found and found[each.name] != each.label for each in examples)
    return fitting > _LEAST_SHARE_RECURRING * len(examples)


def _searcher(pattern: str) -> Callable[[str], re.Match[str] | None]:
    search = re.compile(pattern).search
    return search if is_for_paths(pattern) else lambda name: search(name.rpartition("/")[2])


def _rest(match: re.Match[str] | None) -> str:
    """What follows the subject in an image's name, without the extension."""
    return _ENDING.sub("", match.string[match.end(1) :]) if match else ""


def _is_no_subject(value: str) -> bool:
    return bool(_NO_SUBJECT.fullmatch(value) or split_names.mentioned(value))


@dataclass(frozen=True)
class _Candidate:
    """The values that one part of the path takes."""

    part: _Part
    examples: Sequence[Example]
    data: Data

    @cached_property
    def values(self) -> dict[str, str]:
        """Each image's value, by the image's name."""
        return named_by([self.part.pattern()], self.examples, self.data)

    @cached_property
    def _rests(self) -> dict[str, str]:
        search = _searcher(self.part.pattern())
        return {name: _rest(search(name)) for name in self.values}

    @cached_property
    def sizes(self) -> Counter[str]:
        return Counter(self.values.values())

    @cached_property
    def _labels(self) -> dict[str, str | None]:
        return {each.name: each.label for each in self.examples}

    @cached_property
    def _by_class(self) -> dict[str | None, Counter[str]]:
        found = defaultdict[str | None, Counter[str]](Counter)
        for name, value in self.values.items():
            label = self._labels[name]  # a patient has one age, and that is no class
            found[None if isinstance(label, Measurement) else label][value] += 1
        return found

    @cached_property
    def _count_within_classes(self) -> int:
        """The number of subjects, if they are numbered afresh in each class."""
        return sum(map(len, self._by_class.values()))

    @property
    def tells_the_class(self) -> bool:
        """Whether the values stand for classes, as a class's code or a folder of classes does."""
        within_one = sum(own.total() for own in self._by_class.values() if len(own) == 1)
        stated = spelling.in_settings(self.data)
        is_label = sum(v == self._labels[name] or v in stated for name, v in self.values.items())
        return max(within_one, is_label) > len(self.values) / 2

    @property
    def are_dates(self) -> bool:
        """A day's photos need not be related. Related ones are found later, from their features."""
        return sum(n for v, n in self.sizes.items() if _DATE.fullmatch(v)) > 0.9 * len(self.values)

    @property
    def recurs(self) -> bool:
        """Whether enough values have several images, whose names differ after the value.

        So `cat.0.jpg` and `dog.0.jpg` are not of a subject 0.
        """
        rests, named = defaultdict(set), 0
        for name, value in self.values.items():
            if rest := self._rests[name]:
                named += 1
            if self.part in (_LATER_CODE, _LAST_CODE):  # these differ before it
                rest = name.rpartition("/")[2]
            if not self.part.is_folder:  # nor are `0_cat.jpg` and `0_dog.jpg`
                rest = rest.replace(self._labels[name] or "", "", 1) or rest
            rests[value].add(rest)
        recurring = [self.sizes[value] for value, own in rests.items() if len(own) > 1]
        least = max(_LEAST_SHARE_RECURRING * named, 0.1 * len(self.examples))
        return len(recurring) > 1 and sum(recurring) >= least

    @property
    def are_cameras(self) -> bool:
        """Whether the values are a camera's own, as in `100_1234.jpg` and `101_0007.jpg`."""
        return all(map(_CAMERA_NUMBER.fullmatch, self.sizes)) and all(
            re.fullmatch(r"_\d{4}", rest) for rest in self._rests.values()
        )

    @property
    def are_enough(self) -> bool:
        if self.part in (_FIRST_WORDS, _FIRST_WORD):
            are_small = len(self.values) <= _MOST_IMAGES_OF_A_WORD * len(self.sizes)
            return len(self.sizes) >= _FEWEST_WORDS and are_small
        return len(self.sizes) >= FEWEST

    @property
    def look_numbered(self) -> bool:
        """Whether most images have a value that looks numbered, such as `apple1` or `apple2`."""
        is_most = len(self.values) > len(self.examples) / 2
        are_only_twins = (
            len(self.values) <= 2 * self._count_within_classes
        )  # p1.jpg and p1_infrared.jpg
        if not is_most or are_only_twins or self.sizes.keys() == {"0", "1"}:
            return False
        if not all(map(str.isdecimal, self.sizes)):
            return all(map(_NUMBERED.fullmatch, self.sizes))
        # A few bare numbers say little, and inside a name nothing.
        files = (name.rpartition("/")[2] for name in self.values)
        lead = self.part.is_folder or all(file[0].isdecimal() for file in files)
        return lead and self._count_within_classes >= FEWEST

    def _where(self) -> str:
        values = some(sorted(self.sizes, key=natural_key), 3)
        return f"the folders {values}" if self.part.is_folder else f"{values} in the files' names"

    def setting(self, scope: Scope = "source") -> str:
        is_partial = len(self.values) < len(self.examples)
        return shlex.quote(
            f"data.group_pattern={self.part.pattern(scope)}{'|()$' if is_partial else ''}"
        )

    def description(self, by_image: dict[str, str]) -> str:
        text = (
            f"{len(set(by_image.values())):,} subjects are kept whole, as groups: {self._where()}. "
            f"If their images are unrelated, set {UNRELATED}."
        )
        if self._count_within_classes > len(self.sizes):
            text += " The same name in two classes is taken for one subject."
        return text

    def question(self, doubt: str, scopes: Sequence[Scope]) -> UserError:
        answers = {
            "source": "If each name is one subject",
            "class": "If subjects are numbered afresh in each class's folder",
            "split": "If subjects are numbered afresh in each split's folder",
        }
        if self._count_within_classes == len(self.sizes):
            scopes = [scope for scope in scopes if scope != "class"]
        return _question(self._where(), doubt, {answers[s]: self.setting(s) for s in scopes})


def _candidates(examples: Sequence[Example], data: Data) -> list[_Candidate]:
    """The parts that could name subjects, from the outermost folder to the file's name."""
    depth = max((each.name.count("/") for each in examples), default=0)
    first = _Candidate(_FIRST_NUMBER, examples, data)
    parts = [*_FOLDERS[max(0, len(_FOLDERS) - depth) :]]
    found = [*(_Candidate(part, examples, data) for part in parts), first]
    found = list(filter(_could_name_subjects, found))
    if any(each.are_enough and not each.part.is_folder for each in found):
        return found
    parts = [_LATER_CODE, _LAST_CODE, _FIRST_WORDS, _FIRST_WORD]
    if first.tells_the_class and not first.are_dates:
        parts.insert(0, _SECOND_NUMBER)
    others = (_Candidate(part, examples, data) for part in parts)
    other = next((each for each in others if _could_name_subjects(each) and each.are_enough), None)
    return [*found, other] if other else found


def _could_name_subjects(candidate: _Candidate) -> bool:
    if len(candidate.sizes) in (1, len(candidate.values)) or candidate.tells_the_class:
        return False
    return candidate.recurs and not candidate.are_dates and not candidate.are_cameras


def _check_nested(usable: list[_Candidate]) -> None:
    """Raises UserError if two parts of the paths group the images in ways that cut across.

    A few names such as `study1` may repeat in each patient's folder, and are no conflict.
    """
    outer = usable[0]
    for inner in usable[1:]:
        pairs = {
            (v, outer.values[name]) for name, v in inner.values.items() if name in outer.values
        }
        if len(inner.sizes) > len(outer.sizes) and len(pairs) > len(dict(pairs)):
            example = next(iter(inner.sizes))
            raise _question(
                f"the paths, such as {next(iter(inner.values))},",
                "two of their parts cut across each other",
                {
                    f"If {next(iter(outer.sizes))} is a subject": outer.setting(),
                    f"If {example} is a subject": inner.setting(),
                },
            )


def _check_splits(found: _Candidate, by_image: dict[str, str], examples: Sequence[Example]) -> None:
    """Raises UserError if most held-out images share a subject with training, and so go unscored."""
    trained = {by_image.get(each.name) for each in examples if each.split == "train"} - {None}
    for split in ("validation", "test"):
        own = [by_image.get(i.name) for i in examples if i.split == split and i.label is not None]
        if (shared := sum(value in trained for value in own)) > len(own) / 2:
            raise found.question(
                f"{shared:,} of the {len(own):,} {split} images would share theirs with training "
                "images, and could not be scored",
                ["source", "split"],
            )


def _question(where: str, doubt: str, settings: dict[str, str]) -> UserError:
    settings = settings | {"If the images are unrelated": UNRELATED}
    return UserError(
        f"It seems that {where} name subjects, whose images must stay on one side of a split; but "
        f"{doubt}. Add one of these settings, and --restart if the run has begun:\n"
        + "\n".join(f"  {answer}: {setting}" for answer, setting in settings.items())
    )
