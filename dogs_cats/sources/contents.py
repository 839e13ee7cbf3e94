"""What the files of a source are, and the listing of the images among them."""

import re
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from dogs_cats.base import decoding
from dogs_cats.base.errors import UserError
from dogs_cats.base.files import READ_ERRORS
from dogs_cats.base.text import some
from dogs_cats.config import Data
from dogs_cats.data import images, records
from dogs_cats.data.manifest import Manifest
from dogs_cats.data.names import image_id
from dogs_cats.data.records import Records
from dogs_cats.sources import corrections, grouping, label_sets, parquet, renaming, table_source
from dogs_cats.sources.annotations import exports
from dogs_cats.sources.examples import Example, ExampleTable
from dogs_cats.sources.files import archives, locations
from dogs_cats.sources.files.archives import Explorer, Member
from dogs_cats.sources.layouts import detection
from dogs_cats.sources.layouts.offers import WITHOUT_LABELS
from dogs_cats.sources.spool import Spool
from dogs_cats.sources.tables import sheets, template
from dogs_cats.sources.tfrecords import foreign, shards

_STRAY_IMAGES = 10  # a few pictures beside shards are illustrations, not the data
_NEVER_IMAGES = re.compile(r"\.(csv|tsv|txt|md|json|xml|ya?ml|py|sh|pdf|mov|mp4|aae|db)$", re.I)
IMAGES_NOT_READ = re.compile(
    r"\.(dcm|dicom|nii(\.gz)?|exr|jxl|fits|psd|cr3|crw|raf|orf|rw2|x3f|raw)$", re.I
)


@dataclass(frozen=True)
class Contents:
    paths: list[Path]
    shards: list[Member]
    parquet_files: list[Member]
    """The Parquet files that hold images."""
    images: list[Member]
    others: list[Member]
    problems: list[str]
    """Missing shards."""
    listed: table_source.Listed = field(default_factory=table_source.Listed)
    """What the tables list, if the source is tables alone."""


def is_image(member: Member) -> bool:
    """Judged by its name, so that a damaged image is reported; or else by its content."""
    if images.SUFFIXES.search(member.name):
        return True
    try:
        return not _NEVER_IMAGES.search(member.name) and images.looks_encoded(member.read(16))
    except (OSError, *READ_ERRORS):
        return False


def find(paths: list[Path], data: Data, explorer: Explorer) -> Contents:
    if table_source.are_all_tables(paths):
        listed = table_source.read(paths, data, explorer)
        return Contents(paths, [], [], listed.images, listed.tables, [], listed)
    root = locations.common_folder(paths)
    # These may lie in the source, but are not its label tables.
    own_tables = [
        Path(text).expanduser().resolve() for text in (data.exclude, data.corrections) if text
    ]
    members: list[Member] = []
    for path in paths:
        name = path.relative_to(root).as_posix()
        alone = archives.file_member(path, name)
        if path.is_file() and (
            shards.is_shard(alone)
            or parquet.is_parquet(alone)
            or (len(paths) > 1 and not archives.is_archive(name))
        ):
            members.append(alone)
            continue
        inside = [table for table in own_tables if table.is_relative_to(path.resolve())]
        skipped = {table.relative_to(path.resolve()).as_posix() for table in inside}
        found = [
            member for member in explorer.members(path, data.encoding) if member.name not in skipped
        ]
        prefix = archives.unpacked_name(name) + "/"
        members += [replace(m, name=prefix + m.name) for m in found] if len(paths) > 1 else found
    pictures = [member for member in members if is_image(member)]
    picture_names = {member.name for member in pictures}
    others = [member for member in members if member.name not in picture_names]
    packed = others if len(pictures) <= _STRAY_IMAGES else []
    own_shards = list(filter(shards.is_shard, packed))
    own_parquet = [] if own_shards else list(filter(parquet.holds_images, packed))
    others += [archives.file_member(p, p.name) for p in locations.label_files(paths) if own_shards]
    numbered = own_shards or own_parquet
    one_file = len(numbered) == 1 and paths[0].is_file()
    problems = [] if one_file else shards.missing(numbered, lambda name: (root / name).exists())
    return Contents(paths, own_shards, own_parquet, pictures, others, problems)


def examples(found: Contents, data: Data, spool: Spool, for_training: bool = True) -> ExampleTable:
    """The finished table: `listing`, with its groups and the user's decisions."""
    try:
        listed = listing(found, data, spool)
    except renaming.UnlistedClassesError as error:
        if for_training and found.images:
            raise UserError(f"{error} {WITHOUT_LABELS}") from None
        raise
    corrections.apply(listed, data, for_training)
    return listed


def listing(found: Contents, data: Data, spool: Spool) -> ExampleTable:
    """Every image of the source. They stay readable while its Explorer and `spool` are open."""
    if found.problems:
        raise UserError("\n".join(found.problems))
    stated = data.layout or ()
    if found.listed.layout and all(rule.subjects for rule in stated):  # those give no labels
        data = data.model_copy(update={"layout": (*found.listed.layout, *stated)})
    if data.group_column == grouping.NO_GROUPS:
        data = data.model_copy(update={"group_column": None})
    if data.layout and (found.shards or found.parquet_files):
        raise UserError(
            "data.layout is for image files, but the source holds TFRecords or Parquet files. "
            "Remove it; data.schema and data.label_column say how to read those."
        )
    if len(found.paths) == 1 and Manifest.read(found.paths[0]):
        return _of_own_records(records.open_records(found.paths[0]), data)
    manifests = list(filter(None, map(Manifest.read, found.paths)))
    if any(manifest.task.multi_label or manifest.numbers for manifest in manifests):
        raise UserError(
            "Records of several labels or of numbers cannot be joined to other sources. Give the "
            "images and tables that they were made from."
        )
    if found.shards:
        listed = foreign.list_records(
            foreign.read_all(found.shards, data, spool), found.others, data
        )
    elif found.parquet_files:
        listed = parquet.list_images(found.parquet_files, data, spool)
        listed.unused = [
            m.name for m in found.others + found.images if m not in found.parquet_files
        ]
    elif found.images:
        listed = detection.list_images(
            found.images, exports.recognised(found.images, found.others, data), data
        )
    else:
        raise UserError(_no_images(found))
    listed.left_out += found.listed.missing
    _add_template(listed, found, data)
    _require_decoded(listed, found, data)
    from_cells = bool(found.parquet_files) or any("table" in rule for rule in listed.layout)
    renaming.apply(listed, data, from_cells, has_names=bool(found.shards))
    _account_for_unused(listed, found, data)
    return listed


def _no_images(found: Contents) -> str:
    names = [member.name for member in found.others]
    remedy = "Check data.source."
    if packed := list(filter(archives.OTHER_ARCHIVES.search, names)):
        remedy = f"{packed[0]} may hold them. {archives.UNPACK_FIRST}"
    elif unread := list(filter(IMAGES_NOT_READ.search, names)):
        remedy = f"{unread[0]} is in a format that is not read; save such images as PNG or TIFF."
    return f"Found no images and no TFRecords in {some(found.paths)}; it holds {some(names) or 'nothing'}. {remedy}"


def _of_own_records(own: Records, data: Data) -> ExampleTable:
    """The examples in our own records, with the groups and notes that only their manifest has."""
    manifest = own.manifest
    listed = ExampleTable(
        left_out=[entry for entry in manifest.skipped if entry.get("split") == "test"],
        classes_named=manifest.classes_named or bool(data.classes),
        label_separator=manifest.label_separator,
        label_numbers=own.label_numbers,
        class_order=manifest.class_order,
        pixel_range=own.pixel_range,
        template=manifest.template,
        ids_made_up=manifest.ids_made_up,
        reading=["Labels: those of the records.", "Splits: those of the records."],
    )
    groups = {name: names[0] for names in manifest.groups for name in names}
    for name, split in own.splits.items():
        labels = label_sets.of_records(own, name)
        if manifest.numbers and data.target != "number":
            labels = [label and str(label) for label in labels]
        for place, (row, label) in enumerate(zip(split.rows, labels, strict=True)):
            group = row.group or (groups.get(row.name, row.name) if groups else None)
            read = partial(split.read, place)
            listed.examples.append(Example(row.name, name, label, 0, read, "", group, row.accepted))
    if data.rename and manifest.rename == data.rename:  # a second swap would undo the first
        data = data.model_copy(update={"rename": None, "classes": None})
    renaming.apply(listed, data.model_copy(update={"decimal_mark": "point"}), from_cells=False)
    return listed


def _add_template(listed: ExampleTable, found: Contents, data: Data) -> None:
    member = template.find(found.others)
    if member and member.name not in listed.ignored_files:
        tests = (example.name for example in listed.examples if example.split == "test")
        listed.template = template.read(member, data.encoding, tests)
        listed.unused = [name for name in listed.unused if name != member.name]


def _require_decoded(listed: ExampleTable, found: Contents, data: Data) -> None:
    """An image's own name may stay garbled, unless it is an id or a table has to match it."""
    tests = (image_id(i.name) for i in listed.examples if i.split == "test" and i.label is None)
    decoding.require(
        label_sets.all_names(example.label for example in listed.examples), "The class"
    )
    decoding.require((example.group for example in listed.examples), "The group")
    decoding.require(tests, "The test image")
    if any("table" in rule for rule in listed.layout):
        decoding.require((entry["file"] for entry in listed.left_out), "The file name")
    if not all(example.name.rpartition("/")[2].isascii() for example in listed.examples):
        unused = set(listed.unused) - listed.ignored_files
        for table in found.others:  # it may seem unused only because its names are garbled
            if table.name in unused and table.name.lower().endswith(sheets.CSV):
                lines = decoding.text(table.read(2**16), data.encoding).splitlines()[:-1]
                decoding.require([*lines, *(i.name for i in listed.examples)], f"For {table.name},")


def _is_in_another_format(member: Member) -> bool:
    """Scanners often give DICOM files no extension, or a number for one."""
    if IMAGES_NOT_READ.search(member.name):
        return True
    try:
        return not _NEVER_IMAGES.search(member.name) and member.read(132)[128:] == b"DICM"
    except (OSError, *READ_ERRORS):
        return False


def _account_for_unused(listed: ExampleTable, found: Contents, data: Data) -> None:
    """Reports unopened archives and images in formats that are not read. Too many is an error."""
    unused = set(listed.unused) - listed.ignored_files
    members = [member for member in found.others if member.name in unused]
    for member in members:
        if archives.OTHER_ARCHIVES.search(member.name):
            listed.warnings.append(f"{member.name} was not opened. {archives.UNPACK_FIRST}")
    unread = [member.name for member in members if _is_in_another_format(member)]
    reason = "is in a format that is not read; save it as PNG or TIFF"
    listed.left_out += [{"file": name, "reason": reason} for name in unread]
    # A camera saves a JPEG beside each RAW file, and a data set may have both forms.
    readable = {each.name.rpartition(".")[0] for each in found.images}
    unpaired = [name for name in unread if name.rpartition(".")[0] not in readable]
    # Elsewhere in the source, a twin is known by its name, if all the others have one too.
    has_twins = set(map(image_id, unpaired)) <= {image_id(each.name) for each in found.images}
    lost = [] if has_twins and len(unpaired) == len(found.images) else unpaired
    if len(lost) > data.max_skipped_fraction * (total := len(lost) + len(listed.examples)):
        raise UserError(
            f"{len(lost):,} of {total:,} images are in a format that is not read, such as DICOM or "
            f"RAW: {some(lost, 3)}. Save them as PNG or TIFF. To go on without them, name them in "
            "data.layout.ignore, or raise data.max_skipped_fraction."
        )
