"""`model.name=onnx`: any model from an ONNX file, as a frozen backbone.

Its one weight is the whole graph, as bytes, so a run does not need the file again.
"""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from dogs_cats.base import files, messages
from dogs_cats.base.errors import UserError
from dogs_cats.config import Pretrained, View
from dogs_cats.config.architectures import architecture
from dogs_cats.models import foreign_graph, preprocessing
from dogs_cats.models.backbone import Backbone
from dogs_cats.models.family import Arrays, Family, Shapes
from dogs_cats.models.foreign_graph import FEATURES, PIXELS, Graph
from dogs_cats.models.kit import Kit
from dogs_cats.models.model import Model
from dogs_cats.models.onnx.builder import Builder
from dogs_cats.models.openvino import library

NEEDS_OPENVINO = "A backbone from an ONNX file runs on OpenVINO, which does not load. Install it."
_GRAPH = "graph"
_MOST_IN_A_SHAPE = 16  # a constant with more numbers cannot change the shape of a value
_fixed_sizes: dict[str, int | None] = {}  # by `backbone_digest`, as a graph is slow to parse


class Foreign(Family):
    int8_layers = None

    def layers(self, kit: Kit, x: Any) -> Any:
        raise UserError(
            "A backbone from an ONNX file does not run in TensorFlow, so it takes no gradients and "
            "makes no SavedModel or LiteRT file. Export it with --format onnx or --format web."
        )

    def can_tune_last_stage(self) -> bool:
        return False

    def weight_shapes(self, stored: Arrays | None = None) -> Shapes:
        return {_GRAPH: stored[_GRAPH].shape if stored and _GRAPH in stored else (1,)}

    def read_own_format(self, weights: str) -> tuple[Backbone, Arrays] | None:
        if not (path := file_of(weights)):
            if not Path(weights).expanduser().exists():
                raise UserError(
                    f"model.weights: {weights} does not exist. model.name=onnx takes an .onnx "
                    "file on this machine, or an earlier run of one."
                )
            return None
        stated, graph = preprocessing.beside_onnx(path), _graph(path)
        mean, deviation = stated.normalisation if stated else (self.mean, self.deviation)
        backbone = Backbone(self.name, mean, deviation, graph.size, (), graph.width)
        return backbone, {_GRAPH: np.frombuffer(graph.serialised, np.uint8)}

    def gflop(self, size: int, weights: str | None) -> float:
        path = file_of(str(weights))
        assert path is not None, "`auto` has refused any other candidate"
        side, weight_count = fixed_size_in(str(weights)) or size, len(_graph(path).serialised) / 4
        return 2 * weight_count * (side / self.pixels_per_step) ** 2 / 1e9


FAMILY = Foreign


def file_of(weights: str) -> Path | None:
    """The ONNX file that `model.weights` names. None if it names a run's model, or nothing."""
    path = Path(weights).expanduser()
    if not path.is_dir():
        return path if path.is_file() and path.suffix != ".safetensors" else None
    if (path / files.RUN_MARKER).exists() or not (found := sorted(path.glob("*.onnx"))):
        return None
    if len(found) > 1:
        raise UserError(f"model.weights: {path} has several ONNX files. Name one, as {found[0]}.")
    return found[0]


def files_of(weights: str) -> list[Path]:
    """All that the features depend on: the ONNX file, its external data and its config."""
    if not (path := file_of(weights)):
        return []
    stated = preprocessing.beside_onnx(path)
    return [path, *foreign_graph.data_files(path), *([stated.path] if stated else [])]


def _graph(path: Path) -> Graph:
    if not library.is_installed():
        raise UserError(NEEDS_OPENVINO)
    stated = preprocessing.beside_onnx(path)
    states = (each.stat() for each in (path, *foreign_graph.data_files(path)) if each.is_file())
    version = tuple((state.st_ino, state.st_size, state.st_mtime_ns) for state in states)
    return _read_once(path, (stated and stated.side) or Foreign.image_size, version)


@functools.lru_cache(maxsize=2)
def _read_once(path: Path, size: int, version: object) -> Graph:
    """`version` changes when the file or its external data does."""
    return foreign_graph.read(path, size)


def fixed_size_in(weights: str) -> int | None:
    """The only side that the file in `model.weights` takes, if it is a file and has one."""
    path = file_of(weights)
    return graph.size if path and (graph := _graph(path)).is_size_fixed else None


def check(choice: Pretrained, views: Sequence[View]) -> None:
    """If `choice` is an ONNX file, says how it is read. UserError if it cannot take these views."""
    if not architecture(choice.name).frozen_only or not (path := file_of(str(choice.weights))):
        return
    stated, graph = preprocessing.beside_onnx(path), _graph(path)
    if not graph.is_size_fixed:
        for size in sorted({view.size for view in views} - {graph.size}):
            foreign_graph.check_size(path, graph, size)
    sizes = f"only {graph.size} px" if graph.is_size_fixed else "images of any size"
    messages.say(f"{path} takes {sizes}. Its {graph.width:,} features are {graph.origin}.")
    mean, deviation = stated.normalisation if stated else (Foreign.mean, Foreign.deviation)
    colours = preprocessing.in_words(mean, deviation)
    if stated:
        messages.say(f"Normalising with {colours}, as {stated.path} says.")
    else:
        messages.warn(
            f"Found no config that says how {path} normalises its images, so this assumes "
            f"ImageNet's {colours}. If that is wrong, put the file in a folder of its own, beside "
            'a config.json of {"mean": [R, G, B], "std": [R, G, B]}.'
        )


def is_foreign(model: Model) -> bool:
    return _GRAPH in model.weights


def views_for(model: Model, views: Sequence[View]) -> tuple[View, ...]:
    """`views`, at the size of the model's graph if that takes only one."""
    if not is_foreign(model):
        return tuple(views)
    if (digest := model.backbone_digest) not in _fixed_sizes:
        sides = _parsed(model).input[0].type.tensor_type.shape.dim
        _fixed_sizes[digest] = sides[-1].dim_value or None
    size = _fixed_sizes[digest]
    return tuple(view.model_copy(update={"size": size or view.size}) for view in views)


def _parsed(model: Model) -> onnx.GraphProto:
    return onnx.load_from_string(model.weights[_GRAPH].tobytes()).graph


def add(builder: Builder, model: Model, images: str) -> tuple[str, str | None]:
    """The features of normalised `images`, [batch, 3, size, size]; for one image, also its map.

    The graph always sees one image at a time, since many files were traced for no other batch.
    """
    graph, prefix = _parsed(model), f"{builder.name('backbone')}/"
    is_one_image = _batch_size(builder, images) == 1
    onnx.compose.add_prefix_graph(graph, prefix, inplace=True)

    def inline(into: Builder, image: str) -> None:
        # Beside the nodes, where a runtime can fold the weights into its own layouts.
        into.constants |= {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        into.nodes.append(onnx.helper.make_node("Identity", [image], [prefix + PIXELS]))
        into.nodes.extend(graph.node)

    if is_one_image:
        inline(builder, images)
        return graph.output[0].name, graph.output[1].name
    body, width = builder.branch(), model.backbone.feature_widths[-1]
    row = body.input(body.name("row"), np.int64, [])
    goes_on = body.input(body.name("goes_on"), np.bool_, [])
    inline(body, body.op("Unsqueeze", body.op("Gather", images, row), [0]))
    body.output(goes_on, None, np.bool_, [])
    body.output(body.op("Reshape", prefix + FEATURES, [width]), None, np.float32, [width])
    count = builder.op("Gather", builder.op("Shape", images), np.int64(0))
    rows = builder.op("Loop", count, np.bool_(True), body=body.graph())
    return builder.op("Reshape", rows, [-1, width]), None


def _batch_size(builder: Builder, images: str) -> int | None:
    """None unless the graph so far fixes it."""
    large = [name for name, array in builder.constants.items() if array.size > _MOST_IN_A_SHAPE]
    so_far = Builder.model(builder, large)  # a subclass's would drop nodes, as no output needs them
    inferred = onnx.shape_inference.infer_shapes(so_far).graph.value_info
    shapes = (value.type.tensor_type.shape.dim for value in inferred if value.name == images)
    return next((lengths[0].dim_value or None for lengths in shapes if lengths), None)
