"""Settings, and how they are loaded."""

from dogs_cats.config.data import Data, Schema, Submission
from dogs_cats.config.layout import Rule
from dogs_cats.config.settings import Config, ModelChoice, Phase, Runtime, View
from dogs_cats.config.values import Precision, Section

__all__ = [
    "Config",
    "Data",
    "ModelChoice",
    "Phase",
    "Precision",
    "Rule",
    "Runtime",
    "Schema",
    "Section",
    "Submission",
    "View",
]
