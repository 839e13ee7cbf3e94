"""What to expect of each family of NVIDIA cards. `doctor`, `train` and the manual read this table.

It follows the kernels in the wheels of TensorFlow 2.22 and cuDNN 9.10. It only advises: the probe
decides whether a card is used.
"""

from dataclasses import dataclass

from dogs_cats.config import NumberFormat
from dogs_cats.runtime import cuda

Capability = tuple[int, int]
Version = tuple[int, ...]


@dataclass(frozen=True)
class CardFamily:
    examples: str
    first_capability: Capability
    oldest_driver: int
    number_format: NumberFormat
    expect: str
    should_work: bool = True
    last_cudnn: Version | None = None
    oldest_tensorflow: Version | None = None


FAMILIES = (
    CardFamily(
        "K80, M60, GTX 9",
        (0, 0),
        525,
        "float32",
        "TensorFlow has no kernels for it.",
        should_work=False,
    ),
    CardFamily(
        "P100, P4, GTX 10",
        (6, 0),
        525,
        "float32",
        "Should work with cuDNN 9.10 or older. It has no tensor cores.",
        last_cudnn=(9, 10),
    ),
    CardFamily(
        "V100", (7, 0), 525, "float16", "Should work with cuDNN 9.10 or older.", last_cudnn=(9, 10)
    ),
    CardFamily("T4, RTX 20", (7, 5), 525, "float16", "Should work."),
    CardFamily("A100, A10, L4, L40, RTX 30, RTX 40", (8, 0), 525, "bfloat16", "Should work."),
    CardFamily(
        "H100, H200",
        (9, 0),
        555,
        "bfloat16",
        "Should work. The driver compiles most of TensorFlow's kernels, from PTX 8.5.",
    ),
    CardFamily(
        "B200, B300",
        (10, 0),
        570,
        "bfloat16",
        "TensorFlow 2.22 has no kernels for it, and its XLA aborts. "
        "It may work without XLA, once the driver has compiled the kernels.",
        should_work=False,
    ),
    CardFamily(
        "RTX 50, RTX PRO 6000",
        (12, 0),
        570,
        "bfloat16",
        "Should work with TensorFlow 2.22 or newer. "
        "The driver compiles all of TensorFlow's kernels, so the first start is slow.",
        oldest_tensorflow=(2, 22),
    ),
)


@dataclass(frozen=True)
class Card:
    name: str
    capability: Capability

    @property
    def family(self) -> CardFamily:
        return [each for each in FAMILIES if each.first_capability <= self.capability][-1]

    def concerns(self, driver: Version | None, cudnn: Version | None) -> list[str]:
        """Why it may not work with these versions, and what to do. None is a version not known."""
        family, found = self.family, []
        if not family.should_work:
            found.append(f"{self.name}: {family.expect} If it fails, use another card.")
        if driver and driver[0] < family.oldest_driver:
            found.append(
                f"{self.name} needs driver {family.oldest_driver} or newer, and this is "
                f"{driver[0]}. Update the driver, or choose a machine image with a newer one."
            )
        if family.oldest_tensorflow and cuda.tensorflow_release() < family.oldest_tensorflow:
            needed, installed = (
                _dotted(family.oldest_tensorflow),
                _dotted(cuda.tensorflow_release()),
            )
            found.append(
                f"{self.name} needs TensorFlow {needed} or newer, and this is {installed}. "
                f"Run pip install 'tensorflow[and-cuda]>={needed}', and use the native engine."
            )
        if cudnn and family.last_cudnn and cudnn[:2] > family.last_cudnn:
            found.append(
                f"cuDNN {_dotted(cudnn[:2])} has no kernels for {self.name}. "
                f"Run pip install 'nvidia-cudnn-cu12=={_dotted(family.last_cudnn)}.*'."
            )
        return found


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))


def default_format(cards: list[Card]) -> NumberFormat:
    """What suits the oldest of `cards`; none means the CPU."""
    return min(cards, key=lambda card: card.capability).family.number_format if cards else "float32"
