"""The model that a run starts from: random, ImageNet's, a file's or an earlier run's."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dogs_cats.base import files, tensor_files
from dogs_cats.base.errors import UserError
from dogs_cats.config import ModelChoice, Pretrained
from dogs_cats.models import preprocessing, published
from dogs_cats.models.backbone import Backbone
from dogs_cats.models.family import Family, Published, family_of
from dogs_cats.models.model import Arrays, Model, head_shapes, initial_weights, weight_shapes

_REPO = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def initial_model(
    choice: ModelChoice | Pretrained, classes: tuple[str, ...], seed: int
) -> tuple[Model, bool]:
    """The model, and whether a run of this program trained it.

    The head is new, unless it comes from an earlier run with the same classes.
    """
    family = family_of(choice.name)
    if choice.weights is None:
        weights = initial_weights(weight_shapes(choice.name, len(classes)), seed)
        return Model(Backbone.named(choice.name), weights), False
    description: dict[str, Any] = {}
    if own := family.read_own_format(choice.weights):
        backbone, weights = own
    else:
        path = weights_file(choice)
        stored, description = _read(path, family)
        weights = _fitting(family, family.from_published(stored), choice.weights, description)
        backbone = _backbone(choice, path, description)
    shapes = head_shapes(backbone, len(classes))
    if tuple(description.get("classes", ())) == classes:
        head = {name: stored[name].astype(np.float32, copy=False) for name in shapes}
        return Model(backbone, weights | head, description["unit_features"]), True
    return Model(backbone, weights | initial_weights(shapes, seed)), bool(description)


def has_new_head(model: Model, seed: int) -> bool:
    """Whether the head is still the random one that `initial_model` put on pretrained weights."""
    shapes = head_shapes(model.backbone, len(model.weights["fc.bias"]))
    drawn = initial_weights(shapes, seed)
    return all(np.array_equal(model.weights[name], drawn[name]) for name in shapes)


def _read(path: Path, family: Family) -> tuple[Arrays, dict[str, Any]]:
    try:
        return tensor_files.read(path, family.needs)
    except tensor_files.DamagedFileError as error:
        raise UserError(
            f"model.weights: {path} is not a readable .safetensors file ({error}). "
            "Fetch it again; PyTorch's and Keras's own formats are not read."
        ) from None


def _fitting(family: Family, stored: Arrays, origin: str, description: dict[str, Any]) -> Arrays:
    """The backbone's weights, with numbers in float32. `stored` must hold exactly those."""
    wanted = family.weight_shapes(stored)
    found = {
        n: a.shape for n, a in stored.items() if not re.match(r"fc\.|.*num_batches_tracked", n)
    }
    if odd := [name for name in wanted | found if wanted.get(name) != found.get(name)]:
        holds = f" It holds a {description['model']}." if "model" in description else ""
        raise UserError(
            f"model.weights: {origin} does not fit {family.name}: {odd[0]} is "
            f"{found.get(odd[0], 'absent')} there and {wanted.get(odd[0], 'absent')} here.{holds} "
            "Set model.name to the architecture that the weights are for."
        )
    weights = {name: stored[name] for name in wanted}
    return {  # bytes are a file that is kept whole
        name: array if array.dtype == np.uint8 else array.astype(np.float32, copy=False)
        for name, array in weights.items()
    }


def _backbone(
    choice: ModelChoice | Pretrained, path: Path, description: dict[str, Any]
) -> Backbone:
    """With the normalisation that the weights in `path` were trained with."""
    if description:  # a run of this program
        return Backbone.restored(choice.name, description.get("backbone"))
    usual, origin = Backbone.named(choice.name), str(choice.weights)
    own = usual.family.published
    if own and origin in ("imagenet", own.repo):
        return usual
    if not Path(origin).expanduser().exists():
        return preprocessing.with_preprocessing(usual, origin, partial(published.from_hub, origin))

    def beside(name: str) -> Path | None:
        """A config in a folder of many weights could be any one's."""
        alone = (
            path.name == published.WEIGHTS_FILE or len(list(path.parent.glob("*.safetensors"))) == 1
        )
        return path.with_name(name) if alone and path.with_name(name).is_file() else None

    return preprocessing.with_preprocessing(usual, origin, beside)


def absolute(weights: str | None) -> str | None:
    """`weights`, meaning the same from any working directory."""
    if weights in (None, "imagenet") or not (path := Path(str(weights)).expanduser()).exists():
        return weights
    return os.path.abspath(path)  # noqa: PTH100 (links stay as they are)


def weights_file(choice: ModelChoice | Pretrained) -> Path:
    assert choice.weights is not None
    own = family_of(choice.name).published
    if own and choice.weights == "imagenet":
        return published.weights_of(own)
    path = Path(choice.weights).expanduser()
    if _is_tensorflow_checkpoint(path):
        raise UserError(
            f"model.weights: {path} is a TensorFlow 1 checkpoint, whose layers and preprocessing "
            "differ from these. Use model.weights=imagenet in place of a published ImageNet "
            "checkpoint. For one of your own, train once here from imagenet, then name that run."
        )
    if path.is_dir():
        if (files.read_marker(path / files.RUN_MARKER) or {}).get("folds"):
            raise UserError(
                f"model.weights: {path} has a model for each fold. Name one, as in {path / 'fold-0'}."
            )
        if not (path / published.WEIGHTS_FILE).exists():
            raise UserError(
                f"model.weights: {path} holds no {published.WEIGHTS_FILE}. If it is a run, run its "
                "training command again to finish it."
            )
        return path / published.WEIGHTS_FILE
    if path.exists():
        return path
    is_repo = _REPO.fullmatch(choice.weights) and path.suffix != ".safetensors"
    if is_repo and not path.parent.exists():
        if own and own.repo == choice.weights:
            return published.weights_of(own)
        return published.weights_of(Published(choice.weights))
    raise UserError(
        f"model.weights: {choice.weights} does not exist. Give imagenet, null, a Hugging Face repo "
        "such as timm/resnet50.a1_in1k, a .safetensors file, or an earlier run's folder."
    )


def _is_tensorflow_checkpoint(path: Path) -> bool:
    if path.is_dir():
        return not files.read_marker(path / files.RUN_MARKER) and any(
            ".ckpt" in entry.name or entry.name == "checkpoint" for entry in path.iterdir()
        )
    named_so = re.search(r"\.ckpt(-\d+)?(\.(index|meta|data-.*))?$|\.index$", path.name)
    return bool(named_so) or Path(f"{path}.index").exists()
