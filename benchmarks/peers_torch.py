"""fastai and timm, as their users would write them."""

from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch

from benchmarks.timing import STEP_BATCH_SIZE, run_named, step_on_request


def _photos(folder: str) -> tuple[list[Path], list[Path]]:
    tests = sorted(Path(folder, "test").glob("*.jpg"), key=lambda path: int(path.stem))
    return sorted(Path(folder, "train").glob("*.jpg")), tests


def _is_dog(name: str) -> bool:
    return name.startswith("dog")


def _write(out: str, tests: list[Path], dog: Any) -> None:
    rows = (f"{path.stem},{float(p)}\n" for path, p in zip(tests, dog, strict=True))
    Path(out).write_text("id,label\n" + "".join(rows))


def fastai_fine_tune(name: str, folder: str, out: str) -> None:
    from fastai.vision.all import ImageDataLoaders, Resize, vision_learner

    train, tests = _photos(folder)
    loaders = ImageDataLoaders.from_name_func(
        folder, train, _is_dog, valid_pct=0.1, seed=0, item_tfms=Resize(224)
    )
    learner = vision_learner(loaders, f"{name}.a1_in1k")
    learner.fine_tune(1)
    _write(out, tests, learner.get_preds(dl=loaders.test_dl(tests))[0][:, 1])


def frozen_features(name: str, folder: str, out: str) -> None:
    """This project's own method: unit features, cross-validated C, Platt scaling."""
    from PIL import Image
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV, train_test_split

    model = timm.create_model(f"{name}.a1_in1k", pretrained=True, num_classes=0).eval()
    model = model.to(memory_format=torch.channels_last)
    prepare = timm.data.create_transform(224, interpolation="bicubic", crop_pct=1.0)

    @torch.inference_mode()
    def features(paths: list[Path]) -> np.ndarray:
        parts = []
        for start in range(0, len(paths), 8):
            batch = torch.stack(
                [prepare(Image.open(p).convert("RGB")) for p in paths[start : start + 8]]
            )
            parts.append(model(batch.contiguous(memory_format=torch.channels_last)))
        return torch.nn.functional.normalize(torch.cat(parts)).numpy()

    train, tests = _photos(folder)
    labels = [_is_dog(path.name) for path in train]
    x, _, y, _ = train_test_split(
        features(train), labels, test_size=0.1, stratify=labels, random_state=0
    )
    search = GridSearchCV(LogisticRegression(), {"C": [3, 10, 30, 100]}, scoring="neg_log_loss")
    head = CalibratedClassifierCV(search.fit(x, y).best_estimator_, ensemble=False).fit(x, y)
    _write(out, tests, head.predict_proba(features(tests))[:, 1].clip(0.001, 0.999))


def step(name: str, layout_name: str) -> None:
    layout = getattr(torch, layout_name)
    model = timm.create_model(f"{name}.a1_in1k", pretrained=True, num_classes=2)
    model = model.to(memory_format=layout)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    images = torch.randn(STEP_BATCH_SIZE, 3, 224, 224).contiguous(memory_format=layout)
    labels = torch.arange(STEP_BATCH_SIZE) % 2

    def one() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    step_on_request(one)


run_named(globals())
