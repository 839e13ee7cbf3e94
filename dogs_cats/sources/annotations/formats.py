"""A reader for each tool's export."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree

from dogs_cats.base.errors import UserError
from dogs_cats.base.text import some
from dogs_cats.data import images
from dogs_cats.sources import split_names
from dogs_cats.sources.annotations.entries import Annotation

_ROBOFLOW_ENDING = re.compile(r"_([A-Za-z]+)\.rf\.\w+\.\w+$")
_IN_QUERY = re.compile(r"(?:/local-files/\?d=|[?&]filepath=)(.+?)(?:[?&]\w+=.*)?$")
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}-")


def coco(content: dict[str, Any], paths: Collection[str]) -> Iterator[Annotation]:
    """A camera trap's photos are grouped by location, or else by sequence."""
    files = set(map(posixpath.basename, paths))
    if len({image["id"] for image in content["images"]}) < len(content["images"]):
        raise ValueError("two images have one id")
    names = {str(each["id"]): str(each["name"]) for each in content.get("categories", ())}
    labels, boxes = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for each in content.get("annotations", ()):
        kind = boxes if each.get("bbox") else labels
        if "category_id" in each:  # a caption has none
            kind[str(each["image_id"])].append(names[str(each["category_id"])])
    keys = [
        k for k in ("location", "seq_id") if len({str(i.get(k)) for i in content["images"]}) > 1
    ]
    for image in content["images"]:
        key, notes = (
            str(image["id"]),
            {k: "" if image.get(k) is None else str(image[k]) for k in keys},
        )
        # Where some images are labelled whole, as camera traps' are, a box only adds the place.
        own = labels.get(key, []) + boxes.get(key, []) if labels else []
        answers, group = {"label": own} if own else {}, next(filter(None, notes.values()), "")
        yield Annotation(
            _before_renaming(image, files), answers, boxes.get(key, ()), "", group, notes
        )


def _before_renaming(image: dict[str, Any], files: Collection[str]) -> str:
    """Roboflow exports a.jpg as a_jpg.rf.HASH.jpg. The source may hold the original instead."""
    file: str = image["file_name"]
    if posixpath.basename(file) in files:
        return file
    extra = image.get("extra")
    stated = extra.get("name") if isinstance(extra, dict) else None
    names = (stated, _ROBOFLOW_ENDING.sub(r".\1", posixpath.basename(file)))
    return next((name for name in names if name and name in files), file)


def label_studio(tasks: list[Any], name: str, paths: Collection[str]) -> Iterator[Annotation]:
    """`paths` are those of the source's images."""
    # An upload of `my cat (1).jpg` is stored as `0a1b2c3d-my_cat_1.jpg`.
    names = map(posixpath.basename, paths)
    originals = {re.sub(r"[^-\w.]", "", file.replace(" ", "_")): file for file in names}
    for task in tasks:
        items = _task_items(task["data"], originals)
        files = [item.file for item in items]
        place = f"task {task.get('id')} ({', '.join(files)})"
        done = [each for each in task["annotations"] if not each.get("was_cancelled")]
        done = [each for each in done if each.get("ground_truth")] or done
        viewers = {result.get("to_name") for each in done for result in each["result"]} - {None}
        fields = {item.field for item in items}
        if len(fields) > 1 and len(viewers) > 1 and not viewers <= fields:
            raise UserError(
                f"{name}: {place} has answers about {some(sorted(viewers))}, and the export does "
                "not say which image each of those is. Make a table of file and label."
            )
        for item in items:
            others = fields - {item.field} if len(viewers) > 1 else set()
            results = ([r for r in each["result"] if _is_about(r, item, others)] for each in done)
            opinions = list(map(_opinion, results)) or [({}, set())]
            answers, boxes = opinions[0]
            if any(other != answers or (not answers and own != boxes) for other, own in opinions):
                raise UserError(
                    f"{name}: the annotators of {place} disagree. In Label Studio, delete the wrong "
                    "annotation or mark the right one as ground truth."
                )
            if done and not answers and not boxes:
                answers = {"": set()}  # submitted with no label
            yield Annotation(item.file, answers, boxes, group=files[0] if len(files) > 1 else "")


class _Item(NamedTuple):
    """One image of a task."""

    file: str
    field: str
    place: int
    """Its position in the field's list of images."""


def _is_about(result: dict[str, Any], item: _Item, other_fields: Collection[str]) -> bool:
    """A result with no `item_index` is about all the images of its field."""
    is_elsewhere = result.get("to_name") in other_fields
    return result.get("item_index") in (None, item.place) and not is_elsewhere


def _task_items(data: dict[str, Any], originals: dict[str, str]) -> list[_Item]:
    found = []
    for field in ["image"] if "image" in data else data:
        value = data[field]
        for place, address in enumerate(value if isinstance(value, list) else [value]):
            stored = _IN_QUERY.search(str(address))
            path = unquote(stored[1] if stored else str(address).partition("?")[0])
            file = posixpath.basename(path)
            if "upload/" in path and _UPLOAD_PREFIX.match(file):
                path = originals.get(file) or originals.get(file.partition("-")[2], file)
            if field == "image" or images.SUFFIXES.search(path):
                found.append(_Item(path, field, place))
    return found


def _opinion(results: list[Any]) -> tuple[dict[str, set[str]], set[str]]:
    """One annotator's answers about the whole image, and the classes of their shapes."""
    answers, boxes = defaultdict(set), set()
    for result in results:
        kind, value = result["type"], result.get("value", {})
        if kind.endswith("labels"):
            boxes.update(value.get(kind, ()))
        elif kind in value and value.keys().isdisjoint({"x", "points", "rle"}):
            for each in value[kind] if isinstance(value[kind], list) else [value[kind]]:
                answers[result["from_name"]].add(
                    "/".join(each) if kind == "taxonomy" else str(each)
                )
    return answers, boxes


def cvat(text: str, name: str, paths: Collection[str]) -> Iterator[Annotation]:
    """A tag's attributes are further fields. `paths` are those of the source's images."""
    if "<!DOCTYPE" in text:  # where entities are declared
        raise UserError(f"{name} has a DOCTYPE, which CVAT never writes. Export it again.")
    root = ElementTree.fromstring(text)
    if root.find("track") is not None:
        raise UserError(f"{name} holds a video's tracks. Export it as CVAT for images.")
    for image in root.iterfind("image"):
        subset = image.get("subset") or root.findtext("meta/*/subset") or ""
        file, answers = image.attrib["name"], defaultdict(list)
        places = (posixpath.join(posixpath.dirname(name), "images", s, file) for s in (subset, ""))
        for tag in image.iterfind("tag"):
            answers["tag"].append(tag.attrib["label"])
            for attribute in tag.iterfind("attribute"):
                answers[attribute.attrib["name"]].append(attribute.text or "")
        boxes = [shape.attrib["label"] for shape in image if shape.tag != "tag"]
        path = next((place for place in places if place in paths), file)
        yield Annotation(path, answers, boxes, "" if subset == "default" else subset)


def fiftyone_labels(content: dict[str, Any]) -> Iterator[Annotation]:
    """labels.json. A target is a name, a place in `classes`, an object, or a list of those."""
    classes = dict(enumerate(content.get("classes") or ()))
    for file, targets in content["labels"].items():
        labels, boxes = list[str](), list[str]()
        for target in targets if isinstance(targets, list) else [targets]:
            own = target if isinstance(target, dict) else {"label": target}
            if (label := own["label"]) is not None:
                label = classes[label] if classes and isinstance(label, int) else label
                (boxes if "bounding_box" in own else labels).append(str(label))
        yield Annotation(file, {"label": labels} if labels or targets == [] else {}, boxes)


def fiftyone_samples(samples: list[Any]) -> Iterator[Annotation]:
    """samples.json. A sample's tags may name its split."""
    for sample in samples:
        answers, boxes = {}, []
        for key, field in sample.items():
            if isinstance(field, dict) and "predict" not in key.lower():
                if field.get("_cls") in ("Classification", "Classifications"):
                    own = field.get("classifications", [field])
                    answers[key] = [each["label"] for each in own if each.get("label")]
                boxes += [each["label"] for each in field.get("detections", ())]
        split = next(filter(split_names.of_folder, sample.get("tags", ())), "")
        yield Annotation(sample["filepath"], answers, boxes, split)


def labelme(content: dict[str, Any], image_beside: str | None) -> Annotation:
    file = image_beside or content["imagePath"].replace("..", "").lstrip("/\\")
    flags = [flag for flag, is_set in (content.get("flags") or {}).items() if is_set]
    if "__ignore__" in flags:
        return Annotation(file, {})
    boxes = {shape["label"] for shape in content["shapes"]} - {"__ignore__", "_background_"}
    return Annotation(file, {"flags": flags} if content.get("flags") else {}, boxes)


def webdataset(text: str, files: list[str]) -> list[Annotation]:
    """`text` has a label a line, or -1 for none. A shard such as val-0001.tar names its split."""
    labels = [line.strip() for line in text.splitlines() if line.strip()]
    shards = re.findall(r"([^/]+[-_][0-9]+)/", files[0])
    split = next(filter(None, map(split_names.of_name, reversed(shards))), "")
    answers = {} if labels == ["-1"] else {"cls": labels}
    return [
        Annotation(file, answers, (), split, files[0] if len(files) > 1 else "") for file in files
    ]


def sample_key(path: str) -> str:
    """In a WebDataset, the files of one sample have the same path up to their names' first dot."""
    return re.sub(r"\.[^/]*$", "", path)
