"""The JSON records that make stored files count, and the numbered log that orders them."""

import hashlib
import json
import re
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ValidationError

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location, map_threaded


def sha256(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def fingerprint(*parts: Any) -> str:
    """A short name for settings and inputs, equal exactly when they are."""
    return sha256(json.dumps(parts, sort_keys=True).encode())[:24]


class Record(BaseModel):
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
        """Named by content, so that versions share it."""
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


class CommitLog[R: Record]:
    """The highest number is current. A number is taken only once, so no writer can undo another."""

    def __init__(self, root: Location, kind: type[R]) -> None:
        self._folder, self._kind = root / "commits", kind

    def numbers(self) -> list[int]:
        names = (re.fullmatch(r"(\d+)\.json", Location(file.url).name) for file in self._folder.files())
        return sorted(int(name[1]) for name in names if name)

    def load(self, number: int) -> R:
        return self._kind.load(self._file(number))

    def latest(self) -> tuple[int, R | None]:
        number = max(self.numbers(), default=0)
        return number, self.load(number) if number else None

    def overwrite(self, number: int, record: R) -> None:
        self._file(number).write(record.to_bytes())

    def forget(self, number: int) -> None:
        self._file(number).delete()

    def forget_before(self, number: int) -> None:
        map_threaded(Location.delete, [self._file(each) for each in self.numbers() if each < number])

    def commit(self, number: int, record: R) -> None:
        """Raises FileExistsError if another writer took the number."""
        self._file(number).create(record.to_bytes())

    def _file(self, number: int) -> Location:
        return self._folder / f"{number:08d}.json"
