"""fastai, timm and Transformers, as their users would write them."""

import json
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


def _in_class_folders(folder: str, split: str) -> tuple[list[Path], list[str]]:
    paths = sorted(Path(folder, split).glob("*/*.jpg"))
    return paths, [path.parent.name for path in paths]


def _scores(probabilities: np.ndarray, classes: list[str], labels: list[str]) -> str:
    truth = np.array([classes.index(label) for label in labels])
    loss = -np.log(probabilities[np.arange(len(truth)), truth].clip(1e-15)).mean()
    right = probabilities.argmax(axis=1) == truth
    return json.dumps({"log loss": float(loss), "accuracy": float(right.mean())})


def fastai_classes(folder: str) -> str:
    from fastai.vision.all import ImageDataLoaders, Resize, aug_transforms, vision_learner

    loaders = ImageDataLoaders.from_folder(
        Path(folder, "train"),
        valid_pct=0.1,
        seed=0,
        item_tfms=Resize(224),
        batch_tfms=aug_transforms(),
    )
    learner = vision_learner(loaders, "resnet50.a1_in1k")
    learner.fine_tune(3)
    tests, labels = _in_class_folders(folder, "test")
    predicted = learner.get_preds(dl=loaders.test_dl(tests))[0].numpy()
    return _scores(predicted, list(loaders.vocab), labels)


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
