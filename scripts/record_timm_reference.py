"""Record timm's logits and parameter counts for tests/models, which then need no PyTorch.

Run it in an environment with timm:  python scripts/record_timm_reference.py
"""

import json
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision

OUT = Path(__file__).parents[1] / "tests" / "models" / "timm_reference.json"
SIZES = (18, 34, 50, 101, 152)


def generated_image() -> np.ndarray:
    """Interfering waves, from whole numbers alone. tests/models makes the same image."""
    y, x, channel = np.indices((224, 224, 3))
    return ((x * (channel + 1) + y * y // 37 + x * y // 53) % 256).astype(np.uint8)


def logits(name: str) -> list[float]:
    model = timm.create_model(f"{name}.a1_in1k", pretrained=True).eval()
    pixels = (generated_image() / 255 - model.default_cfg["mean"]) / model.default_cfg["std"]
    with torch.no_grad():
        result = model(torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1)[None])
    return [round(value, 5) for value in result[0].tolist()]


def main() -> None:
    models = {f"resnet{size}": timm.create_model(f"resnet{size}") for size in (*SIZES, 200)}
    models |= {f"resnet{size}_v2": timm.create_model(f"resnetv2_{size}") for size in SIZES}
    models["inception_v1"] = torchvision.models.googlenet(aux_logits=False, init_weights=False)
    reference = {
        "versions": {"timm": timm.__version__, "torchvision": torchvision.__version__},
        "parameters": {n: sum(p.numel() for p in m.parameters()) for n, m in models.items()},
        "logits": {name: logits(name) for name in ("resnet18", "resnet50")},
    }
    OUT.write_text(json.dumps(reference) + "\n")


if __name__ == "__main__":
    main()
