"""ResNets v1.5 and v2, in their ImageNet and CIFAR forms.

Layers carry timm's names, so that its ImageNet weights load as they are.
"""

from typing import Any

from dogs_cats.config.architectures import STAGES
from dogs_cats.models.family import Family, Published
from dogs_cats.models.kit import BackboneOutputs, Kit

_BLOCKS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
}
_REVISIONS = {
    "resnet18": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "resnet34": "0e8757122c4c09b15fb9300c0fd09b3fe89e28bf",
    "resnet50": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "resnet101": "main",
    "resnet152": "main",
}


class ResNet(Family):
    cell_centre = 0.0

    def __init__(self, name: str) -> None:
        super().__init__(name)
        if name.startswith("cifar_"):
            self.image_size = 32
        if name in _REVISIONS:
            self.published = Published(f"timm/{name}.a1_in1k", _REVISIONS[name])
            self.tunes_quickly = True

    def layers(self, kit: Kit, x: Any) -> BackboneOutputs:
        name = self.name
        cifar, v2 = name.startswith("cifar_"), name.endswith("_v2")
        depth = int(name.removesuffix("_v2").rpartition("resnet")[2])
        blocks = (depth // 6,) * 3 if cifar else _BLOCKS[depth]
        bottleneck = not cifar and depth >= 50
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
        if v2:
            x = kit.relu(kit.norm(x, "norm"))
        return BackboneOutputs([x], [[kit.mean(x)]])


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


FAMILY = ResNet
