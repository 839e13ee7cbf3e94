"""Vision transformers: ViT, and DINOv2, which adds a learned scale to each residual branch.

Layers carry timm's names. `from_published` renames what the publishers' own files hold.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from dogs_cats.config.architectures import STAGES, architecture
from dogs_cats.models.family import Arrays, Family, Published
from dogs_cats.models.kit import BackboneOutputs, Kit

_HEAD_WIDTH = 64


@dataclass(frozen=True)
class _Design:
    width: int
    depth: int
    grid: int
    """The patches along a side that it has position embeddings for."""
    epsilon: float = 1e-6
    layer_scale: bool = True


_DESIGNS = {
    "dinov2_small": _Design(384, 12, 37),
    "dinov2_base": _Design(768, 12, 37),
    "dinov2_large": _Design(1024, 24, 37),
    "vit_base": _Design(768, 12, 14, epsilon=1e-12, layer_scale=False),
}
_DINOV2_REVISIONS = {
    "small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "large": "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
}
_VIT = Published(
    "google/vit-base-patch16-224",
    "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
    ("vit_base_patch16_224", "vit"),
)
_RENAMED = {
    r"^(vit|dinov2)\.": "",
    r"embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.": "",
    r"encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.attention": "attn",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"layernorm": "norm",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}


class Transformer(Family):
    int8_layers = "linear"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.pixels_per_step = self._patch_size = architecture(name).patch_size
        if name == "vit_base":
            self.published = _VIT
            self.mean = self.deviation = (0.5, 0.5, 0.5)
        else:
            size = name.removeprefix("dinov2_")
            other_names = (f"vit_{size}_patch14_dinov2", "dinov2")
            self.published = Published(
                f"facebook/dinov2-{size}", _DINOV2_REVISIONS[size], other_names
            )

    def layers(self, kit: Kit, x: Any) -> BackboneOutputs:
        design = _DESIGNS[self.name]
        x = kit.embed(x, design.width, self._patch_size, design.grid)
        blocks, ends = design.depth // len(STAGES), []
        for index, stage in enumerate(STAGES):
            kit.stage = stage
            for number in range(index * blocks, (index + 1) * blocks):
                x = _block(kit, x, f"blocks.{number}", design)
            ends.append(x)
        later = [kit.layer_norm(each, "norm", design.epsilon) for each in ends[1:]]
        patches = [kit.patch_tokens(each) for each in later]
        maps = [kit.as_map(each) for each in patches]
        return BackboneOutputs(
            feature_maps=[maps[-1], *maps],  # the last patches stand in for the class token
            features=[[kit.class_token(later[-1])], [kit.mean(each) for each in patches]],
            last_stage=(ends[-2], later[-1]),
        )

    def learning_rate(self, pretrained: bool, freeze_batch_norm: bool) -> float:
        return 1e-5 if pretrained else 3e-4

    def from_published(self, stored: Arrays) -> Arrays:
        """From the files of Transformers, or of timm."""
        weights = {}
        for name, array in stored.items():
            for pattern, replacement in _RENAMED.items():
                name = re.sub(pattern, replacement, name)
            if not re.match(r"(classifier|pooler|head)\.|mask_token", name):
                weights[name] = array.squeeze() if name in ("cls_token", "pos_embed") else array
        for name in [name for name in weights if ".attn.query." in name]:
            parts = [name.replace("query", part) for part in ("query", "key", "value")]
            if all(part in weights for part in parts):
                joined = np.concatenate([weights.pop(part) for part in parts])
                weights[name.replace("query", "qkv")] = joined
        return weights


def _block(kit: Kit, x: Any, name: str, design: _Design) -> Any:
    width = design.width
    first, second = (f"{name}.ls{n}.gamma" if design.layer_scale else None for n in (1, 2))
    y = kit.layer_norm(x, f"{name}.norm1", design.epsilon)
    y = kit.attend(y, f"{name}.attn.qkv", width // _HEAD_WIDTH)
    x = kit.add(kit.dense(y, f"{name}.attn.proj", width, first), x)
    y = kit.layer_norm(x, f"{name}.norm2", design.epsilon)
    y = kit.gelu(kit.dense(y, f"{name}.mlp.fc1", 4 * width))
    return kit.add(kit.dense(y, f"{name}.mlp.fc2", width, second), x)


FAMILY = Transformer
