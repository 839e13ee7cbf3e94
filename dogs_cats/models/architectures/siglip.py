"""The vision tower of SigLIP 2 (Tschannen et al., 2025). `models/phrases.py` has its text tower.

It has no class token: one learned probe pools the patches, by attention. Layers carry timm's names.
"""

import re
from typing import Any

import numpy as np

from dogs_cats.config.architectures import STAGES, architecture
from dogs_cats.models.family import Arrays, Family, Published
from dogs_cats.models.kit import BackboneOutputs, Kit

PUBLISHED = Published(
    "google/siglip2-base-patch16-224",
    "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    ("siglip", "siglip_vision_model"),
    download="1.5 GB, one file with both the image model and the text model",
)
WIDTH, DEPTH, HEADS, EPSILON = 768, 12, 12, 1e-6
"""Of both towers."""
_GRID = 14
_RENAMED = {
    r"^vision_model\.": "",
    r"embeddings\.patch_embedding": "patch_embed.proj",
    r"embeddings\.position_embedding\.weight": "pos_embed",
    r"encoder\.layers": "blocks",
    r"layer_norm(\d)": r"norm\1",
    r"self_attn": "attn",
    r"out_proj": "proj",
    r"post_layernorm": "norm",
    r"^head\.(attention\.)?": "attn_pool.",
    r"layernorm": "norm",
    r"probe": "latent",
}


class Siglip(Family):
    published = PUBLISHED
    mean = deviation = (0.5, 0.5, 0.5)
    int8_layers = "linear"

    def layers(self, kit: Kit, x: Any) -> BackboneOutputs:
        x = kit.embed(x, WIDTH, architecture(self.name).patch_size, _GRID, class_token=False)
        blocks = DEPTH // len(STAGES)
        for index, stage in enumerate(STAGES):
            kit.stage = stage
            for number in range(index * blocks, (index + 1) * blocks):
                x = _block(kit, x, f"blocks.{number}")
        x = kit.layer_norm(x, "norm", EPSILON)
        pooled = kit.dense(kit.attention_pool(x, "attn_pool", HEADS), "attn_pool.proj", WIDTH)
        features = _plus_mlp(kit, pooled, "attn_pool.norm", "attn_pool.mlp")
        return BackboneOutputs([kit.as_map(x)], [[features]])

    def learning_rate(self, pretrained: bool, freeze_batch_norm: bool) -> float:
        return 1e-5 if pretrained else 3e-4

    def features_by_place(self, maps: np.ndarray, weights: Arrays) -> np.ndarray:
        """The features that pooling would give if the probe attended to one patch alone."""

        def dense(x: np.ndarray, name: str) -> np.ndarray:
            return x @ weights[f"attn_pool.{name}.weight"].T + weights[f"attn_pool.{name}.bias"]

        x = dense(dense(maps, "kv")[..., WIDTH:], "proj")
        y = normalised(x) * weights["attn_pool.norm.weight"] + weights["attn_pool.norm.bias"]
        return x + dense(gelu(dense(y, "mlp.fc1")), "mlp.fc2")

    def needs(self, stored_name: str) -> bool:
        return not stored_name.startswith(("text_model.", "logit_"))

    def from_published(self, stored: Arrays) -> Arrays:
        """From the files of Transformers."""
        weights = {}
        for name, array in stored.items():
            for pattern, replacement in _RENAMED.items():
                name = re.sub(pattern, replacement, name)
            weights[name] = array.squeeze() if name == "attn_pool.latent" else array
        for name in [name for name in weights if ".attn.q_proj." in name]:
            parts = [name.replace("q_proj", part) for part in ("q_proj", "k_proj", "v_proj")]
            if all(part in weights for part in parts):
                joined = np.concatenate([weights.pop(part) for part in parts])
                weights[name.replace("q_proj", "qkv")] = joined
        for part in ("weight", "bias"):
            if (qkv := weights.pop(f"attn_pool.in_proj_{part}", None)) is not None:
                query, keys_and_values = np.split(qkv, [len(qkv) // 3])
                weights |= {f"attn_pool.q.{part}": query, f"attn_pool.kv.{part}": keys_and_values}
        return weights


def _block(kit: Kit, x: Any, name: str) -> Any:
    y = kit.attend(kit.layer_norm(x, f"{name}.norm1", EPSILON), f"{name}.attn.qkv", HEADS)
    x = kit.add(kit.dense(y, f"{name}.attn.proj", WIDTH), x)
    return _plus_mlp(kit, x, f"{name}.norm2", f"{name}.mlp")


def _plus_mlp(kit: Kit, x: Any, norm: str, mlp: str) -> Any:
    y = kit.dense(kit.layer_norm(x, norm, EPSILON), f"{mlp}.fc1", 4 * WIDTH)
    return kit.add(kit.dense(kit.gelu(y, tanh=True), f"{mlp}.fc2", WIDTH), x)


def normalised(x: np.ndarray) -> np.ndarray:
    """Layer normalisation, before its learned scale and offset."""
    return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + EPSILON)


def gelu(x: np.ndarray) -> np.ndarray:
    """The approximation by `tanh`."""
    return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))


FAMILY = Siglip
