"""ConvNeXt-Tiny (Liu et al., 2022), pretrained on ImageNet-22k. Layers carry timm's names."""

from typing import Any

from dogs_cats.config.architectures import STAGES
from dogs_cats.models.family import Arrays, Family, Published
from dogs_cats.models.kit import BackboneOutputs, Kit

_WIDTHS, _BLOCKS = (96, 192, 384, 768), (3, 3, 9, 3)
_EPSILON = 1e-6


class ConvNeXt(Family):
    published = Published("timm/convnext_tiny.fb_in22k", "342f2588bb2ea79d793d0712c9be16ec6ae0149a")
    int8_layers = "linear"
    pixels_per_step = 18

    def layers(self, kit: Kit, x: Any) -> BackboneOutputs:
        x = kit.layer_norm(kit.patchify(x, "stem.0", _WIDTHS[0], 4), "stem.1", _EPSILON)
        for index, (width, count) in enumerate(zip(_WIDTHS, _BLOCKS, strict=True)):
            kit.stage = STAGES[index]
            if index > 0:
                x = kit.layer_norm(x, f"stages.{index}.downsample.0", _EPSILON)
                x = kit.patchify(x, f"stages.{index}.downsample.1", width, 2)
            for number in range(count):
                x = _block(kit, x, f"stages.{index}.blocks.{number}", width)
        features = kit.layer_norm(kit.mean(x), "head.norm", _EPSILON)
        return BackboneOutputs([kit.layer_norm(x, "head.norm", _EPSILON)], [[features]])

    def from_published(self, stored: Arrays) -> Arrays:
        return {name: array for name, array in stored.items() if not name.startswith("head.fc.")}

    def learning_rate(self, pretrained: bool, freeze_batch_norm: bool) -> float:
        return 5e-5 if pretrained else 3e-4  # the first is its authors', for fine-tuning


def _block(kit: Kit, x: Any, name: str, width: int) -> Any:
    y = kit.conv(x, f"{name}.conv_dw", width, 7, 1, None, depthwise=True, bias=True)
    y = kit.layer_norm(y, f"{name}.norm", _EPSILON)
    y = kit.gelu(kit.dense(y, f"{name}.mlp.fc1", 4 * width))
    return kit.add(kit.dense(y, f"{name}.mlp.fc2", width, f"{name}.gamma"), x)


FAMILY = ConvNeXt
