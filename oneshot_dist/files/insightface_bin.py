"""Reads an InsightFace verification file, a pickle of 2N images and N booleans, without running its code."""

import io
import pickle
from typing import Any

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location


class _Array:
    """Stands in for NumPy's arrays, types and scalars, and keeps only their bytes."""

    def __init__(self, *arguments: Any) -> None:
        self.__setstate__(arguments)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.data = next(
            (bytes(part) for part in reversed(state) if isinstance(part, bytes | bytearray)), b""
        )


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy":
            return _Array
        if (module, name) == ("_codecs", "encode"):  # This is how protocol 2 writes bytes.
            return lambda text, _: text.encode("latin1")
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is never run")


def read_bin(file: Location) -> tuple[list[bytes], list[bool]]:
    data = file.read()
    try:
        images, flags = _Unpickler(io.BytesIO(data), encoding="bytes").load()
        images = [image.data if isinstance(image, _Array) else image for image in images]
        flags = flags.data if isinstance(flags, _Array) else flags
        same = [any(flag.data) if isinstance(flag, _Array) else bool(flag) for flag in flags]
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise OneShotError(f"{file}: not an InsightFace verification file: {error}") from None
    if len(images) != 2 * len(same) or not all(isinstance(image, bytes) for image in images):
        raise OneShotError(f"{file}: expected two encoded images for each of its {len(same)} pairs")
    return images, same
