"""The names in a run folder that `runs/` and `storage/` both need, and who owns a folder."""

from collections.abc import Iterable

from dogs_cats.base.errors import UserError

CONFIG = "config.yaml"
CHECKPOINTS = "checkpoints"
METRICS = "metrics.jsonl"
MODEL = "model.safetensors"
MEMORY = "memory.safetensors"
SUMMARY = "summary.json"
KEPT = "kept"
FOLD_PREFIX = "fold-"


def holds_others_files(names: Iterable[str]) -> bool:
    return any(not name.startswith(".") and not name.endswith(".log") for name in names)


def not_ours(model_dir: object) -> UserError:
    return UserError(
        f"model_dir: {model_dir} already exists and is not a run of dogs_cats, so it is "
        "left alone. Choose a new or empty folder."
    )
