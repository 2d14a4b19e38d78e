"""The numbered log of records that orders the versions of a stored folder."""

import re

from oneshot_dist.files.storage import Location, map_threaded
from oneshot_dist.formats.records import Record


class CommitLog[R: Record]:
    """Numbered records in a folder's `commits/`, of which the highest is current.

    A number can be committed only once, so no writer can undo another's commit.
    """

    def __init__(self, root: Location, kind: type[R]) -> None:
        self._folder, self._kind = root / "commits", kind

    def numbers(self) -> list[int]:
        names = (re.fullmatch(r"(\d+)\.json", Location(file.url).name) for file in self._folder.files())
        return sorted(int(name[1]) for name in names if name)

    def load(self, number: int) -> R:
        return self._kind.load(self._file(number))

    def latest(self) -> tuple[int, R | None]:
        """Returns the highest number and its record, or (0, None) if the log is empty."""
        number = max(self.numbers(), default=0)
        return number, self.load(number) if number else None

    def overwrite(self, number: int, record: R) -> None:
        self._file(number).write(record.to_bytes())

    def forget(self, number: int) -> None:
        self._file(number).delete()

    def forget_before(self, number: int) -> None:
        map_threaded(Location.delete, [self._file(older) for older in self.numbers() if older < number])

    def commit(self, number: int, record: R) -> None:
        """Adds a record. Raises FileExistsError if another writer has taken the number."""
        self._file(number).create(record.to_bytes())

    def _file(self, number: int) -> Location:
        return self._folder / f"{number:08d}.json"
