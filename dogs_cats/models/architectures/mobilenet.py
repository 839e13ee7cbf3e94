"""MobileNetV3-Large (Howard et al., 2019). Layers carry timm's names.

It ends before timm's `conv_head`, which has 29% of the weights and gives no better features.
"""

from collections.abc import Callable
from typing import Any

from dogs_cats.models.family import Arrays, Family, Published
from dogs_cats.models.kit import BackboneOutputs, Kit

# Of each group of blocks: its stage, stride, kernel size and output width, and for each block the
# width that it expands to and the width of its squeeze-and-excitation, if it has one.
_GROUPS = (
    ("stage1", 2, 3, 24, ((64, 0), (72, 0))),
    ("stage2", 2, 5, 40, ((72, 24), (120, 32), (120, 32))),
    ("stage3", 2, 3, 80, ((240, 0), (200, 0), (184, 0), (184, 0))),
    ("stage3", 1, 3, 112, ((480, 120), (672, 168))),
    ("stage4", 2, 5, 160, ((672, 168), (960, 240), (960, 240))),
)
_EARLIER_FACTOR = 0.25  # the earlier groups' means are large, and would drown the last one's


class MobileNet(Family):
    published = Published(
        "timm/mobilenetv3_large_100.ra_in1k",
        "96f46a1c52932f27492dff66c72378eb99b443a7",
        ("mobilenetv3_large_100",),
    )
    int8_layers = None
    cell_centre = 0.0

    def layers(self, kit: Kit, x: Any) -> BackboneOutputs:
        x = kit.hard_swish(kit.conv(x, "conv_stem", 16, 3, 2, "bn1"))
        y = kit.relu(kit.conv(x, "blocks.0.0.conv_dw", 16, 3, 1, "blocks.0.0.bn1", depthwise=True))
        x = kit.add(kit.conv(y, "blocks.0.0.conv_pw", 16, 1, 1, "blocks.0.0.bn2"), x)
        ends = []
        for group, (stage, stride, size, width, blocks) in enumerate(_GROUPS, 1):
            kit.stage = stage
            activate = kit.relu if group < 3 else kit.hard_swish
            for number, widths in enumerate(blocks):
                block = f"blocks.{group}.{number}"
                y = _block(kit, x, block, (*widths, width), size, 1 if number else stride, activate)
                x = kit.add(y, x) if number else y
            ends.append(x)
        x = kit.hard_swish(kit.conv(x, "blocks.6.0.conv", 960, 1, 1, "blocks.6.0.bn1"))
        last = kit.mean(x)
        return BackboneOutputs([x], [[last], [kit.mean(end, _EARLIER_FACTOR) for end in ends[2:]]])

    def from_published(self, stored: Arrays) -> Arrays:
        """timm's convolutions of means are `dense` layers here."""
        return {
            name: array.squeeze() if ".se." in name else array
            for name, array in stored.items()
            if not name.startswith(("conv_head.", "classifier."))
        }


def _block(
    kit: Kit,
    x: Any,
    name: str,
    widths: tuple[int, int, int],
    size: int,
    stride: int,
    activate: Callable[[Any], Any],
) -> Any:
    wide, squeezed, out = widths
    x = activate(kit.conv(x, f"{name}.conv_pw", wide, 1, 1, f"{name}.bn1"))
    x = activate(kit.conv(x, f"{name}.conv_dw", wide, size, stride, f"{name}.bn2", depthwise=True))
    if squeezed:
        summary = kit.relu(kit.dense(kit.mean(x), f"{name}.se.conv_reduce", squeezed))
        x = kit.gate(x, kit.dense(summary, f"{name}.se.conv_expand", wide))
    return kit.conv(x, f"{name}.conv_pwl", out, 1, 1, f"{name}.bn3")


FAMILY = MobileNet
