"""Inception v1 (GoogLeNet)."""

from typing import Any

from dogs_cats.models.family import Family
from dogs_cats.models.kit import BackboneOutputs, Kit

# For each stage's modules, the widths of: 1x1, two 1x1 and 3x3 pairs, the pool's 1x1.
_MODULES = {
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


class Inception(Family):
    def layers(self, kit: Kit, x: Any) -> BackboneOutputs:
        """TF-slim's form: BatchNorm throughout, 3x3 in place of 5x5, no auxiliary heads."""

        def unit(x: Any, name: str, width: int, size: int, stride: int = 1) -> Any:
            return kit.relu(kit.conv(x, f"{name}.conv", width, size, stride, f"{name}.bn"))

        x = kit.pool(unit(x, "conv1", 64, 7, 2), 3, 2)
        kit.stage = "stage1"
        x = unit(unit(x, "conv2", 64, 1), "conv3", 192, 3)
        for stage, modules in _MODULES.items():
            kit.stage = stage
            x = kit.pool(x, 2 if stage == "stage4" else 3, 2)
            for module, (one, narrow2, wide2, narrow3, wide3, pooled) in modules.items():
                branch = f"inception{module}.branch"
                x = kit.concatenate(
                    [
                        unit(x, f"{branch}1", one, 1),
                        unit(unit(x, f"{branch}2.0", narrow2, 1), f"{branch}2.1", wide2, 3),
                        unit(unit(x, f"{branch}3.0", narrow3, 1), f"{branch}3.1", wide3, 3),
                        unit(kit.pool(x, 3, 1), f"{branch}4.1", pooled, 1),
                    ]
                )
        return BackboneOutputs([x], [[kit.mean(x)]])


FAMILY = Inception
