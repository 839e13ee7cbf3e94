"""Fine-tuning as a timm script usually does it: a new head, and AdamW on the whole network.

    python -m benchmarks.peer_timm FOLDER EPOCHS RATE SEED

FOLDER has train/CLASS/*.jpg and test/CLASS/*.jpg. A tenth of the training photos is held out, to
fit a temperature and to compare settings. The last line printed has the scores.
"""

import json
import sys
from pathlib import Path

import timm
import torch
from timm.data import create_transform
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Subset
from torchvision.datasets import ImageFolder

_SIDE, _BATCH_SIZE = 128, 16


@torch.inference_mode()
def _logits_and_labels(model: torch.nn.Module, photos: object) -> tuple[torch.Tensor, torch.Tensor]:
    batches = [(model(images), labels) for images, labels in DataLoader(photos, 32)]
    return tuple(map(torch.cat, zip(*batches, strict=True)))


def main(folder: str, epochs: str, rate: str, seed: str) -> None:
    torch.manual_seed(int(seed))
    random_crop = create_transform(
        _SIDE, is_training=True, scale=(0.35, 1), color_jitter=None, interpolation="bicubic"
    )
    centre_crop = create_transform(_SIDE, crop_pct=1.0, interpolation="bicubic")
    augmented, plain = (ImageFolder(Path(folder, "train"), t) for t in (random_crop, centre_crop))
    order, held_out = torch.randperm(len(plain)).tolist(), len(plain) // 10
    batches = DataLoader(Subset(augmented, order[held_out:]), _BATCH_SIZE, True, drop_last=True)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(plain.classes))
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=1e-4, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, float(rate), int(epochs) * len(batches), pct_start=0.1
    )
    for _ in range(int(epochs)):
        for images, labels in batches:
            cross_entropy(model(images), labels).backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    logits, labels = _logits_and_labels(model.eval(), Subset(plain, order[:held_out]))
    scale = min(torch.logspace(-1, 1, 81), key=lambda each: cross_entropy(each * logits, labels))
    tested, truth = _logits_and_labels(model, ImageFolder(Path(folder, "test"), centre_crop))
    scores = {
        "validation log loss": cross_entropy(scale * logits, labels).item(),
        "log loss": cross_entropy(scale * tested, truth).item(),
    }
    print(json.dumps(scores))


if __name__ == "__main__":
    main(*sys.argv[1:])
