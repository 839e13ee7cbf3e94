"""How a pretrained model's pixels are normalised, as its timm or Transformers config states.

`with_preprocessing` is for weights of one of our own architectures, and `beside_onnx` for an ONNX
file. That can be any model, so its config may also state a scale and a size.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, PositiveInt, ValidationError

from dogs_cats.base import messages
from dogs_cats.base.errors import UserError
from dogs_cats.models.backbone import Backbone
from dogs_cats.models.family import Colour, family_of
from dogs_cats.models.published import WEIGHTS_FILE

_CONFIG_NAMES = ("config.json", "preprocessor_config.json")
_COLOUR_KEYS = {"mean", "std", "image_mean", "image_std"}
_MEAN, _STD = AliasChoices("mean", "image_mean"), AliasChoices("std", "image_std")
_UnitMean = Annotated[float, Field(ge=0, le=1)]
_UnitStd = Annotated[float, Field(gt=0, le=1)]
_Mean = Annotated[float, Field(ge=0, le=255)]
_Std = Annotated[float, Field(gt=0, le=255)]
_EachColour = BeforeValidator(
    lambda value: [value] * 3 if isinstance(value, int | float) else value
)


class _WeightsConfig(BaseModel):
    mean: tuple[_UnitMean, _UnitMean, _UnitMean] = Field(validation_alias=_MEAN)
    std: tuple[_UnitStd, _UnitStd, _UnitStd] = Field(validation_alias=_STD)
    do_normalize: bool = True
    # Any other scale would give the network pixels that it has never seen.
    do_rescale: Literal[True] = True
    rescale_factor: float = Field(1 / 255, gt=1 / 256, lt=1 / 254)
    input_size: tuple[int, int, int] | None = None


class OnnxConfig(BaseModel):
    path: Path
    mean: Annotated[tuple[_Mean, _Mean, _Mean], _EachColour] = Field(validation_alias=_MEAN)
    std: Annotated[tuple[_Std, _Std, _Std], _EachColour] = Field(validation_alias=_STD)
    do_rescale: bool = True
    rescale_factor: float = Field(1 / 255, gt=0)
    size: PositiveInt | list[PositiveInt] | dict[str, PositiveInt | None] | None = Field(
        None, validation_alias=AliasChoices("input_size", "crop_size", "size")
    )

    @property
    def normalisation(self) -> tuple[Colour, Colour]:
        """The mean and the deviation, for pixels from 0 to 1."""
        mean, deviation = (
            (round(red / self.white, 9), round(green / self.white, 9), round(blue / self.white, 9))
            for red, green, blue in (self.mean, self.std)
        )
        return mean, deviation

    @property
    def white(self) -> float:
        """The value of a white pixel, before the mean is subtracted."""
        return 255 * self.rescale_factor if self.do_rescale else 255

    @property
    def side(self) -> int | None:
        if isinstance(self.size, dict):
            return self.size.get("height") or self.size.get("shortest_edge")
        return next(reversed(self.size), None) if isinstance(self.size, list) else self.size


def in_words(mean: Colour, deviation: Colour) -> str:
    return f"mean {list(mean)} and deviation {list(deviation)}"


def with_preprocessing(
    usual: Backbone, origin: str, find: Callable[[str], Path | None]
) -> Backbone:
    """`usual`, with the normalisation and size that the weights' own config files state.

    `find` gives the file of that name beside the weights, or None if there is none.
    """
    for name in _CONFIG_NAMES:
        shown = f"{name} of {origin}"
        if (path := find(name)) and (stated := _weights_config(path, shown, usual.name)):
            found = replace(
                usual,
                mean=stated.mean if stated.do_normalize else (0.0, 0.0, 0.0),
                deviation=stated.std if stated.do_normalize else (1.0, 1.0, 1.0),
                image_size=stated.input_size[-1] if stated.input_size else usual.image_size,
            )
            if found != usual:
                colours = in_words(found.mean, found.deviation)
                size = f" It was trained at {found.image_size} px." if stated.input_size else ""
                messages.say(f"Normalising with {colours}, as {shown} says.{size}")
            return found
    messages.warn(
        f"Found no config.json that says how {origin} normalises its images, so this assumes "
        f"{in_words(usual.mean, usual.deviation)}. If that is wrong, put the weights in a folder as "
        f'{WEIGHTS_FILE}, beside a config.json of {{"mean": [R, G, B], "std": [R, G, B]}}.'
    )
    return usual


def beside_onnx(path: Path) -> OnnxConfig | None:
    """The config of that ONNX file. None also in a folder of several models, which is ambiguous."""
    if not (path.name.startswith("model") or len(list(path.parent.glob("*.onnx"))) <= 1):
        return None
    folders = [path.parent]
    if path.parent.name == "onnx":  # as in Hugging Face's repos
        folders.append(path.parent.parent)
    configs = (folder / name for folder in folders for name in _CONFIG_NAMES)
    return next(filter(None, map(_onnx_config, filter(Path.is_file, configs))), None)


def _weights_config(path: Path, shown: str, model_name: str) -> _WeightsConfig | None:
    try:
        content: Any = json.loads(path.read_bytes())
        _check_architecture(content, shown, model_name)
        section = content.get("pretrained_cfg", content)
        return _WeightsConfig.model_validate(section) if _COLOUR_KEYS & set(section) else None
    except ValidationError as error:
        raise _unusable(shown, error.errors()[0]["loc"][0], error.errors()[0]["msg"]) from None
    except (ValueError, AttributeError, TypeError):
        raise _not_json(shown) from None


def _check_architecture(config: dict[str, Any], shown: str, model_name: str) -> None:
    """Shapes can fit where layers differ: timm's `resnetaa50` pools where `resnet50` strides."""
    own = family_of(model_name).published
    aliases = own.other_names if own else ()
    named = config.get("architecture") or config.get("model_type") or model_name
    if named.partition(".")[0] not in (model_name, *aliases):  # timm may add a tag: `.a1_in1k`
        raise UserError(
            f"model.weights: {shown} names the architecture {named}, but model.name is "
            f"{model_name}. The shapes fit, but other layers would compute wrong features. "
            f"Give weights for {model_name}, or set model.name to the architecture of these."
        )


def _onnx_config(path: Path) -> OnnxConfig | None:
    try:
        content: Any = json.loads(path.read_bytes())
        section = content.get("pretrained_cfg", content)
        section = {key: value for key, value in section.items() if value is not None}
    except (ValueError, AttributeError):
        raise _not_json(path) from None
    if not {*_COLOUR_KEYS, "do_normalize", "do_rescale"} & set(section):
        return None
    for key in ("do_flip_channel_order", "rescale_offset", "include_top"):
        if section.get(key):
            raise UserError(
                f"model.weights: {path} sets `{key}`, which changes the pixels in a way that is "
                "not supported. Export the model with that step inside it, and remove the key."
            )
    if not section.get("do_normalize", bool(_COLOUR_KEYS & set(section))):
        section |= {"mean": 0, "std": 1}
    try:
        stated = OnnxConfig.model_validate(section | {"path": path})
    except ValidationError as error:
        raise _unusable(path, error.errors()[0]["loc"][0], error.errors()[0]["msg"]) from None
    if max(*stated.mean, *stated.std) <= stated.white * 1.001:
        return stated
    raise _unusable(path, "mean", "it or the deviation is above white")


def _not_json(file: str | Path) -> UserError:
    return UserError(f"model.weights: {file} is not a JSON object. Fetch it again.")


def _unusable(file: str | Path, key: str | int, problem: str) -> UserError:
    return UserError(
        f"model.weights: in {file}, `{key}` is not usable ({problem}). The mean and the deviation "
        "should be three numbers each, for red, green and blue, on a scale of 0 to 1."
    )
