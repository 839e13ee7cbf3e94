"""Downloads made of the real photos, and the score of a submission for them."""

import csv
import math
import zipfile
from pathlib import Path

from benchmarks.contest import Figures


def log_loss(submission: Path, answers: Path) -> Figures:
    def read(path: Path) -> dict[str, float]:
        return {
            row["id"]: float(row["label"]) for row in csv.DictReader(path.read_text().splitlines())
        }

    truth = read(answers)
    right = [p if truth[key] else 1 - p for key, p in read(submission).items()]
    loss = -sum(math.log(max(p, 1e-15)) for p in right) / len(right)
    return {"log loss": loss, "accuracy": sum(p > 0.5 for p in right) / len(right)}


def pack(photos: Path, path: Path, train: int) -> None:
    """A download of Kaggle's shape. Photos repeat, each time with other bytes after their end."""
    originals = sorted((photos / "redux").glob("*/*.jpg"))
    names = {
        "train.zip": [f"train/{('cat', 'dog')[n % 2]}.{n}.jpg" for n in range(train)],
        "test.zip": [f"test/{n + 1}.jpg" for n in range(train // 2)],
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as outer:
        for part, members in names.items():
            with (
                outer.open(part, "w", force_zip64=True) as file,
                zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as inner,
            ):
                for n, member in enumerate(members):
                    inner.writestr(
                        member, originals[n % len(originals)].read_bytes() + member.encode()
                    )
