"""Arrays and a description of them in one safetensors file, written atomically and checksummed."""

import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (gives NumPy the bfloat16 that some published weights are in)
import numpy as np
import safetensors
import safetensors.numpy

from dogs_cats.base import files

_KEY = "dogs_cats"  # one key alone, as the library writes several in a random order


class DamagedFileError(Exception):
    pass


def _checksum(arrays: dict[str, np.ndarray], description: object) -> int:
    checksum = zlib.crc32(json.dumps(description).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].tobytes(), zlib.crc32(name.encode(), checksum))
    return checksum


def write(
    path: Path, arrays: dict[str, np.ndarray], description: dict[str, Any], private: bool = False
) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = {"description": description, "checksum": _checksum(arrays, description)}
    with files.atomic(path, private) as file:
        file.write(safetensors.numpy.save(arrays, {_KEY: json.dumps(header)}))


def peek(path: Path, name: str) -> np.ndarray:
    """One array, without reading the others, and so unchecked."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return file.get_tensor(name)
    except (safetensors.SafetensorError, TypeError) as error:
        raise DamagedFileError(str(error)) from None


def read(
    path: Path, wanted: Callable[[str], bool] = lambda name: True
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays and their description. Another tool's file gives only the `wanted` arrays."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get(_KEY)
            names = filter(wanted, file.keys()) if text is None else file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
        if text is None:
            return arrays, {}
        header = json.loads(text)
        if header["checksum"] == _checksum(arrays, header["description"]):
            return arrays, header["description"]
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedFileError(str(error)) from None
    raise DamagedFileError("it fails its checksum")
