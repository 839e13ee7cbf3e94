"""Files that a detected layout passes over, though they may hold labels or splits, in any format."""

import itertools
import re
import string
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from dogs_cats.base.files import READ_ERRORS
from dogs_cats.data import images
from dogs_cats.sources import split_names
from dogs_cats.sources.examples import ExampleTable
from dogs_cats.sources.files import archives
from dogs_cats.sources.files.archives import Member
from dogs_cats.sources.layouts.columns import sort_alike
from dogs_cats.sources.layouts.source import Source
from dogs_cats.sources.layouts.survey import NO_LABELS, PROSE, Survey
from dogs_cats.sources.tables import headings
from dogs_cats.sources.tables.sheets import Sheet

Key = dict[str, str]
"""For each image, something that another file may know it by: its name, a folder, or an id."""
Rows = list[Sequence[str]]
Words = tuple[str, ...]
_PACKED = re.compile(rf"{archives.OTHER_ARCHIVES.pattern}|\.(gz|bz2|xz|npz)$", re.IGNORECASE)
_WORD, _BETWEEN_CELLS = re.compile(r"[^\W_]+"), re.compile(r"[ \"']*[\t,;:=|<>][ \"']*")
_END_OF_NAME = re.compile(images.SUFFIXES.pattern.removesuffix("$"))
_CLASS_KEY = re.compile(r"name|id|index|code|synset|wnid")
_PREFIX = string.ascii_lowercase + "-_ "
_MOST_BYTES, _MOST_LINES, _MOST_COLUMNS, _MOST_WORDS = 8 * 2**20, 200_000, 30, 4
_FEWEST_IDS, _ENOUGH_IN_A_CUT_FILE = 8, 1000
_PASSING_MENTIONS = 20  # so many images, or a tenth if that is fewer, may be named in a note


def reasons(listing: ExampleTable, source: Source, found: Survey) -> dict[str, str]:
    """Why each such file is a reason to stop, by a pattern that would leave it out."""
    examples = [
        example
        for example in listing.examples + listing.spare
        if example.label or example.split != "test"
    ]
    labels = {example.name: example.label or "" for example in examples}
    unused = set(listing.unused) - {table.sheet.path for table in found.tables} - found.results
    files = [member for member in source.others_not_ignored if member.name in unused]
    files = [member for member in files if not NO_LABELS.search(member.name.rpartition("/")[2])]
    files, said = _beside_images(files, labels) if files else ([], {})
    training = [example.name for example in examples if example.split != "test"] or list(labels)
    keys = _keys(training, found) if files else []
    for member in files:
        if _PACKED.search(member.name):
            why = _about_archive(member, source)
        else:
            sheets = [sheet for sheet in found.sheets_without_images if sheet.path == member.name]
            why = found.unreadable.get(member.name) or _about_text(member, sheets, keys, labels)
            if why and sheets and "\ufffd" in _text(member):
                why += " It is not UTF-8, so it may need data.encoding."
        if why:
            said[source.pattern_for(member.name)] = why
    if not said and not any("label_column" in rule for rule in listing.layout):
        named = _in_lists(found, listing, labels) | _in_texts(files, labels)
        if len(set().union(*named.values())) > max(2, min(_PASSING_MENTIONS, len(labels) / 10)):
            for path in filter(named.get, named):
                why = f"{path} names {len(named[path]):,} of the images, but is not read."
                said[source.pattern_for(path)] = why
    return said


def _in_lists(found: Survey, listing: ExampleTable, labels: Key) -> dict[str, set[str]]:
    """The images in each unused list of bare names, unless it is of a split, a class, or all."""
    named, sizes = {}, Counter(labels.values())
    for table in found.tables:
        path, own = table.sheet.path, table.images & labels.keys()
        classes = {labels[name] for name in own}
        whole = sizes[classes.pop()] if len(classes) == 1 else len(labels)
        is_bare = all(len(set(row.cells) - {""}) == 1 for row in table.rows)
        is_split = table.split or split_names.mentioned(path.rpartition("/")[2])
        if path in listing.unused and is_bare and not is_split and len(own) <= 0.9 * whole:
            named[path] = own
    return named


def _in_texts(files: list[Member], labels: Key) -> dict[str, set[str]]:
    """The images that each file names. A number or a lone word counts only with its extension."""
    named = {}
    by_words = {_last_words(name.rpartition("/")[2]): name for name in labels if files}
    by_stem = {_stem(name): name for name in by_words.values()}
    for member in (each for each in files if not PROSE.search(each.name.rpartition("/")[2])):
        text = _text(member)
        stems = by_stem.keys() & re.findall(r"[\w.-]+", text)
        own = {by_stem[stem] for stem in stems if not stem.isdecimal() and not stem.isalpha()}
        named[member.name] = own | {
            by_words[w] for w in _runs_present(by_words, _WORD.findall(text))
        }
    return named


def _about_archive(member: Member, source: Source) -> str | None:
    """A sentence about an archive that is not read, or None if it lies unpacked in the source too."""
    folder = f"/{member.name.rpartition('/')[2].partition('.')[0]}/"
    paths = [*source.index.paths.values(), *(other.name for other in source.others)]
    if member.name.rpartition(".")[0] in paths or any(folder in f"/{path}" for path in paths):
        return None
    return f"{member.name} was not opened. {archives.UNPACK_FIRST}"


def _text(member: Member) -> str:
    """The start of any file as lower-case text, in which to search for the images' names.

    Without zero bytes, the names in UTF-16 and in most binary formats are plain to see.
    In an array of fixed width, a name ends with its extension or with a run of zeros."""
    try:
        content = re.sub(b"\0{4,}", b" ", member.read(_MOST_BYTES))
    except (OSError, *READ_ERRORS):
        return ""
    text = content.replace(b"\0", b"").decode(errors="replace").casefold()
    return _END_OF_NAME.sub(r"\g<0> ", text) if b"\0" in content else text


def _stem(path: str) -> str:
    return path.rpartition("/")[2].rsplit(".", 1)[0].casefold()


def _beside_images(files: list[Member], labels: Key) -> tuple[list[Member], dict[str, str]]:
    """Takes out the files that are named after an image. Gives the rest, and the reasons."""
    by_stem, kinds, rest, said = defaultdict(list), defaultdict(list), [], {}
    for name in labels:
        by_stem[_stem(name)].append(name)
    for member in files:
        if stem := next(filter(by_stem.get, (_stem(member.name), _stem(_stem(member.name)))), ""):
            folders = set(member.name.split("/"))
            image = max(by_stem[stem], key=lambda name: len(folders.intersection(name.split("/"))))
            kinds["*." + member.name.rpartition(".")[2]].append((member, image))
        else:
            rest.append(member)
    for pattern, own in kinds.items():
        if len(own) == 1:  # labels.xml may lie beside labels.png
            rest.append(own[0][0])
        elif len(own) > len(labels) / 2:
            texts = {image: _text(member).replace(_stem(image) + ".", "") for member, image in own}
            if len(set(texts.values())) > 1 and not sort_alike(texts, labels):
                said[pattern] = (
                    f"Files such as {own[0][0].name} go with the images, but are not read."
                )
    return rest, said


def _keys(names: list[str], found: Survey) -> list[tuple[str, Key]]:
    """Each key that most of the images have, with what to call it. Their own names come first."""
    keys: dict[tuple[str, object], Key] = defaultdict(dict)
    for name in names:
        for depth, folder in enumerate(name.casefold().split("/")[:-1]):
            keys["the images' folders", depth][name] = folder
            keys["the images' folders", ~depth][name] = folder.lstrip(_PREFIX)  # 50 for s50/
    for table in found.tables:
        for n in set(range(len(table.heading))) - {table.file_column}:
            cells = {name: cell.casefold() for name, cell in table.cells(n)}
            keys[f"the images by the ids in column {table.called(n)} of a table", n] |= cells
    common = [(what, key) for (what, _), key in keys.items() if len(key) > len(names) / 2]
    return [("the images", {name: _stem(name) for name in names}), *common]


def _about_text(
    member: Member, sheets: list[Sheet], keys: list[tuple[str, Key]], labels: Key
) -> str | None:
    text, is_prose = _text(member), bool(PROSE.search(member.name.rpartition("/")[2]))
    words = _WORD.findall(text)
    tables: list[Rows] = [[row.cells for row in sheet.rows] for sheet in sheets if sheet.rows]
    if not is_prose and all(len(rows[0]) == 1 for rows in tables):
        tables = [[_cells(line) for line in text.splitlines()[:_MOST_LINES] if line.strip()]]
    by_column = list(map(_columns, tables))
    for n, (what, key) in enumerate(keys):
        # Many files list the classes, and give no labels by that.
        are_ids = len(set(key.values())) >= _FEWEST_IDS and not sort_alike(key, labels)
        is_telling = n == 0 or (are_ids and not sheets and not is_prose)
        if is_telling and _names_most(words, key, member.size > _MOST_BYTES, is_prose):
            return f"{member.name} names most of {what}, but is not read."
        if any(_groups_unlike_labels(columns, key, labels) for columns in by_column):
            return f"{member.name} sorts most of {what} in a way of its own, but is not read."
    names = list(keys[0][1])
    for rows in (rows for rows in tables if sheets and 0 <= len(rows) - len(names) <= 1):
        for cells in filter(_recurs, zip(*rows[-len(names) :], strict=False)):
            if not sort_alike(dict(zip(names, cells, strict=True)), labels):
                last = ", ".join(rows[-1])[:80]
                return f"{member.name} has a row for each image, such as `{last}`, but names none."
    return None


def _cells(line: str) -> list[str]:
    """Words stay together after the first, as in `n0207 golden retriever`; numbers do not."""
    cells = _BETWEEN_CELLS.split(line.strip(" -\"'"))
    return cells if len(cells) > 1 else line.split(None, 1 if re.search(r"\s\D+$", line) else -1)


def _columns(rows: Rows) -> Rows:
    """The columns in lower case, with each path cut to its last part."""
    columns = itertools.islice(itertools.zip_longest(*rows, fillvalue=""), _MOST_COLUMNS)
    return [[cell.casefold().rstrip("/").rpartition("/")[2] for cell in own] for own in columns]


def _last_words(name: str) -> Words:
    return tuple(_WORD.findall(name.casefold())[-_MOST_WORDS:])


def _runs_present(wanted: Collection[Words], words: list[str]) -> set[Words]:
    runs = (zip(*(words[n:] for n in range(size)), strict=False) for size in set(map(len, wanted)))
    return {run for run in itertools.chain(*runs) if run in wanted}


def _names_most(words: list[str], key: Key, is_cut: bool, is_prose: bool) -> bool:
    """Whether `words` name most images by their `key`.

    Small numbers occur in any text, so they count only if many of them, and nearly all, are there.
    """
    wanted = Counter(map(_last_words, key.values()))
    present = _runs_present(wanted, words)
    if (
        sum("".join(each).isdecimal() and len("".join(each)) < 4 for each in wanted)
        > len(wanted) / 2
    ):
        return not is_prose and len(present) >= max(_FEWEST_IDS, 0.9 * len(wanted))
    share = sum(wanted[each] for each in present) / max(1, len(key))
    return share > 0.5 or (is_cut and len(present) > _ENOUGH_IN_A_CUT_FILE)


def _recurs(values: Collection[str]) -> bool:
    return 1 < len(set(values)) <= 0.9 * len(values)


def _groups_unlike_labels(columns: Rows, key: Key, labels: Key) -> bool:
    """Whether one column has most images' `key`, and another sorts them unlike their labels.
    `site,label` does so by other names alone, while `class,name` only explains the classes."""
    sizes = Counter(key.values())
    for ids in columns:
        if sum(sizes[each] for each in sizes.keys() & ids) <= len(key) / 2:
            continue
        for other in columns:
            cells = {each: cell for each, cell in zip(ids, other, strict=True) if each in sizes}
            joined = {name: cells[each] for name, each in key.items() if each in cells}
            if _recurs(cells.values()) and not sort_alike(joined, labels):
                return True
            is_retitled = _is_label(other[0]) and not _is_label(ids[0]) and ids[0] not in sizes
            if is_retitled and not _CLASS_KEY.fullmatch(ids[0]) and _renames(joined, labels):
                return True
    return False


def _renames(cells: Key, labels: Key) -> bool:
    return any(cell != labels[name].casefold() for name, cell in cells.items())


def _is_label(heading: str) -> bool:
    return bool(headings.LABEL.fullmatch(heading) or headings.MAYBE_LABEL.search(heading))
