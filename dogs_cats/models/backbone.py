"""A backbone turns pixels into features. This is all about one, but for its weights."""

from dataclasses import dataclass
from typing import Any

from dogs_cats.config.architectures import architecture
from dogs_cats.models.family import Colour, Family, family_of
from dogs_cats.models.kit import BackboneOutputs, Kit


@dataclass(frozen=True)
class Backbone:
    name: str
    mean: Colour
    """Subtracted from red, green and blue, on a scale of 0 to 1."""
    deviation: Colour
    """What they are then divided by."""
    image_size: int
    """The side of the images that it was designed for, or pretrained on."""
    stages: tuple[str, ...]
    feature_width: int | None = None
    """Only where the weights decide it, and not the name."""

    @classmethod
    def named(cls, name: str) -> "Backbone":
        """With its family's usual normalisation and size."""
        usual, stages = family_of(name), architecture(name).stages
        return cls(name, usual.mean, usual.deviation, usual.image_size, stages)

    @classmethod
    def restored(cls, name: str, saved: dict[str, Any] | None) -> "Backbone":
        """From `asdict` of one. A run that saved none was trained with the usual settings."""
        if saved is None:
            return cls.named(name)
        values: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in saved.items()
        }
        return cls(**values)

    @property
    def family(self) -> Family:
        return family_of(self.name)

    def outputs(self, kit: Kit, x: Any) -> BackboneOutputs:
        """Builds its layers, from normalised images to the features."""
        return self.family.layers(kit, x)

    @property
    def feature_widths(self) -> tuple[int, ...]:
        """A head may read the features up to any of these. The last is all of them."""
        return (self.feature_width,) if self.feature_width else self.family.feature_widths()
