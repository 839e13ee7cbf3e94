"""The networks, each written once against a `Kit` of layers.

Layers carry timm's names, so that its ImageNet weights load as they are.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

STAGES = ("stage1", "stage2", "stage3", "stage4")
BATCH_NORM_EPSILON = 1e-5

_RESNET_BLOCKS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
}
# For each stage's modules, the widths of: 1x1, two 1x1 and 3x3 pairs, the pool's 1x1.
_INCEPTION_MODULES = {
    "stage2": {"3a": (64, 96, 128, 16, 32, 32), "3b": (128, 128, 192, 32, 96, 64)},
    "stage3": {
        "4a": (192, 96, 208, 16, 48, 64),
        "4b": (160, 112, 224, 24, 64, 64),
        "4c": (128, 128, 256, 24, 64, 64),
        "4d": (112, 144, 288, 32, 64, 64),
        "4e": (256, 160, 320, 32, 128, 128),
    },
    "stage4": {"5a": (256, 160, 320, 32, 128, 128), "5b": (384, 192, 384, 48, 128, 128)},
}


class Kit(Protocol):
    """The layers that architectures are made of. What `x` is depends on the kit."""

    stage: str
    """The stage that new layers belong to: `stem`, then `stage1` and up."""

    def conv(self, x: Any, name: str, width: int, size: int, stride: int, norm: str | None) -> Any:
        """A symmetrically padded convolution, then the BatchNorm named `norm`, if any."""

    def norm(self, x: Any, name: str) -> Any: ...

    def relu(self, x: Any) -> Any: ...

    def pool(self, x: Any, size: int, stride: int, symmetric: bool = False) -> Any:
        """Max pooling, padded as TensorFlow pads or, after a ReLU only, `symmetric`ally."""

    def add(self, x: Any, shortcut: Any) -> Any: ...

    def concatenate(self, branches: list[Any]) -> Any: ...


@dataclass(frozen=True)
class Architecture:
    backbone: Callable[[Kit, Any], Any]
    """From normalised images to the last feature map."""
    stages: tuple[str, ...] = STAGES
    imagenet_repo: str | None = None


def architecture(name: str) -> Architecture:
    """Raises ValueError, listing the choices, for an unknown name."""
    if name == "inception_v1":
        return Architecture(_inception_v1)
    if match := re.fullmatch(r"(cifar_)?resnet([1-9][0-9]{0,3})(_v2)?", name):
        cifar, depth, v2 = bool(match[1]), int(match[2]), bool(match[3])
        if cifar and depth >= 8 and depth % 6 == 2:
            blocks = (depth // 6,) * 3
            build = partial(_resnet, blocks=blocks, cifar=True, bottleneck=False, v2=v2)
            return Architecture(build, STAGES[:3])
        if not cifar and depth in _RESNET_BLOCKS:
            build = partial(
                _resnet, blocks=_RESNET_BLOCKS[depth], cifar=False, bottleneck=depth >= 50, v2=v2
            )
            repo = None if v2 or depth == 200 else f"timm/{name}.a1_in1k"
            return Architecture(build, imagenet_repo=repo)
    raise ValueError(
        f"there is no model {name!r}. Choose resnet18, 34, 50, 101, 152 or 200; cifar_resnetN, "
        "where N is 6n+2 (8, 14, 20, ...); any of those with _v2 appended; or inception_v1"
    )


def _resnet(
    kit: Kit, x: Any, *, blocks: tuple[int, ...], cifar: bool, bottleneck: bool, v2: bool
) -> Any:
    channels = first_width = 16 if cifar else 64
    size, stride = (3, 1) if cifar else (7, 2)
    x = kit.conv(x, "conv1", channels, size, stride, None if v2 else "bn1")
    if not v2:
        x = kit.relu(x)
    if not cifar:
        x = kit.pool(x, 3, 2, symmetric=not v2)
    for index, count in enumerate(blocks):
        kit.stage = STAGES[index]
        width = first_width * 2**index
        for number in range(count):
            stride = 2 if index > 0 and number == 0 else 1
            # (width, size, stride). Striding the 3x3 of a bottleneck is what makes it v1.5.
            convs = [(width, 3, stride), (width, 3, 1)]
            if bottleneck:
                convs = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            project = stride > 1 or channels != convs[-1][0]
            block = _block_v2 if v2 else _block_v1
            x = block(kit, x, f"layer{index + 1}.{number}", convs, stride if project else None)
            channels = convs[-1][0]
    return kit.relu(kit.norm(x, "norm")) if v2 else x


def _block_v1(
    kit: Kit, x: Any, name: str, convs: list[tuple[int, int, int]], shortcut_stride: int | None
) -> Any:
    shortcut = x
    if shortcut_stride:
        down = f"{name}.downsample"
        shortcut = kit.conv(x, f"{down}.0", convs[-1][0], 1, shortcut_stride, f"{down}.1")
    for n, conv in enumerate(convs, 1):
        x = kit.conv(x, f"{name}.conv{n}", *conv, f"{name}.bn{n}")
        x = kit.relu(kit.add(x, shortcut) if n == len(convs) else x)
    return x


def _block_v2(
    kit: Kit, x: Any, name: str, convs: list[tuple[int, int, int]], shortcut_stride: int | None
) -> Any:
    shortcut = x
    x = kit.relu(kit.norm(x, f"{name}.bn1"))
    if shortcut_stride:
        shortcut = kit.conv(x, f"{name}.downsample.0", convs[-1][0], 1, shortcut_stride, None)
    for n, conv in enumerate(convs[:-1], 1):
        x = kit.relu(kit.conv(x, f"{name}.conv{n}", *conv, f"{name}.bn{n + 1}"))
    return kit.add(kit.conv(x, f"{name}.conv{len(convs)}", *convs[-1], None), shortcut)


def _inception_v1(kit: Kit, x: Any) -> Any:
    """TF-slim's form: BatchNorm throughout, 3x3 in place of 5x5, no auxiliary heads."""

    def unit(x: Any, name: str, width: int, size: int, stride: int = 1) -> Any:
        return kit.relu(kit.conv(x, f"{name}.conv", width, size, stride, f"{name}.bn"))

    x = kit.pool(unit(x, "conv1", 64, 7, 2), 3, 2)
    kit.stage = "stage1"
    x = unit(unit(x, "conv2", 64, 1), "conv3", 192, 3)
    for stage, modules in _INCEPTION_MODULES.items():
        kit.stage = stage
        x = kit.pool(x, 2 if stage == "stage4" else 3, 2)
        for module, (one, narrow2, wide2, narrow3, wide3, pooled) in modules.items():
            name = f"inception{module}.branch"
            x = kit.concatenate(
                [
                    unit(x, f"{name}1", one, 1),
                    unit(unit(x, f"{name}2.0", narrow2, 1), f"{name}2.1", wide2, 3),
                    unit(unit(x, f"{name}3.0", narrow3, 1), f"{name}3.1", wide3, 3),
                    unit(kit.pool(x, 3, 1), f"{name}4.1", pooled, 1),
                ]
            )
    return x
