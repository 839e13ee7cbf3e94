"""Settings, and how they are loaded."""

from dogs_cats.config.settings import (
    Config,
    Data,
    ModelChoice,
    Phase,
    Precision,
    Runtime,
    Schema,
    Section,
    Submission,
    View,
)

__all__ = [
    "Config",
    "Data",
    "ModelChoice",
    "Phase",
    "Precision",
    "Runtime",
    "Schema",
    "Section",
    "Submission",
    "View",
]
