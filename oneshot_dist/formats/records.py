"""The JSON records that describe stored files, and the checksums by which they refer to them."""

import hashlib
import json
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ValidationError

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location


def sha256(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def fingerprint(*parts: Any) -> str:
    """Returns a short hash of settings and inputs, which is equal exactly when they are."""
    return sha256(json.dumps(parts, sort_keys=True).encode())[:24]


class Record(BaseModel):
    """A JSON file that states its format and version, both of which are checked when it is loaded."""

    FORMAT: ClassVar[str]
    FORMAT_VERSION: ClassVar[int] = 1

    def to_bytes(self) -> bytes:
        header = {"format": self.FORMAT, "format_version": self.FORMAT_VERSION}
        return json.dumps(header | self.model_dump(mode="json"), indent=1).encode()

    @classmethod
    def load(cls, file: Location) -> Self:
        try:
            values = json.loads(file.read())
            if values["format"] != cls.FORMAT:
                raise OneShotError(f"{file}: holds {values['format']}, but {cls.FORMAT} is needed here")
            if values["format_version"] > cls.FORMAT_VERSION:
                raise OneShotError(f"{file}: written by a newer oneshot-dist; upgrade to read it")
            return cls.model_validate(values)
        except (ValueError, KeyError, TypeError, ValidationError) as error:
            raise OneShotError(f"{file}: damaged ({error})") from None


class StoredFile(BaseModel):
    """A file that a record refers to, by its path from the folder's root."""

    path: str
    sha256: str

    @classmethod
    def write(cls, root: Location, path: str, data: bytes) -> StoredFile:
        (root / path).write(data)
        return cls(path=path, sha256=sha256(data))

    @classmethod
    def write_once(cls, root: Location, suffix: str, data: bytes) -> StoredFile:
        """Writes a file under the hash of its content, so that a model's versions can share it."""
        return cls.write(root, f"files/{sha256(data)}{suffix}", data)

    def read(self, root: Location) -> bytes:
        file = root / self.path
        try:
            data = file.read()
        except FileNotFoundError:
            raise OneShotError(f"{file}: missing") from None
        if sha256(data) != self.sha256:
            raise OneShotError(f"{file}: cut or altered since it was written (its checksum differs)")
        return data
