"""Record the features that Transformers gives, for tests/models, which then need no PyTorch.

Run it in an environment with transformers:  python scripts/record_transformers_reference.py
"""

import json
from pathlib import Path

import numpy as np
import torch
import transformers

OUT = Path(__file__).parents[1] / "tests" / "models" / "transformers_reference.json"
MODELS = {
    "dinov2_small": ("facebook/dinov2-small", (224, 518)),
    "dinov2_base": ("facebook/dinov2-base", (224, 518)),
    "dinov2_large": ("facebook/dinov2-large", (224, 518)),
    "vit_base": ("google/vit-base-patch16-224", (160, 224)),
}
KEPT_EVERY = 16


def generated_image(size: int) -> np.ndarray:
    """Interfering waves, from whole numbers alone. tests/models makes the same image."""
    y, x, channel = np.indices((size, size, 3))
    return ((x * (channel + 1) + y * y // 37 + x * y // 53) % 256).astype(np.uint8)


@torch.no_grad()
def features(repo: str, size: int) -> list[float]:
    """The class token, then the mean patch token at a half, three quarters and all of the depth."""
    model = transformers.AutoModel.from_pretrained(repo).eval()
    stated = transformers.AutoImageProcessor.from_pretrained(repo)
    pixels = (generated_image(size) / 255 - stated.image_mean) / stated.image_std
    batch = torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1)[None]
    options = {"interpolate_pos_encoding": True} if "vit" in repo else {}
    outputs = model(batch, output_hidden_states=True, **options)
    quarter = model.config.num_hidden_layers // 4
    earlier = [model.layernorm(outputs.hidden_states[n * quarter])[0] for n in (2, 3)]
    last = outputs.last_hidden_state[0]
    joined = torch.cat([last[0], *(tokens[1:].mean(0) for tokens in (*earlier, last))])
    return [round(value, 4) for value in joined[::KEPT_EVERY].tolist()]


def main() -> None:
    recorded = {
        name: {size: features(repo, size) for size in sizes}
        for name, (repo, sizes) in MODELS.items()
    }
    reference = {
        "transformers": transformers.__version__,
        "every": KEPT_EVERY,
        "features": recorded,
    }
    OUT.write_text(json.dumps(reference) + "\n")


if __name__ == "__main__":
    main()
