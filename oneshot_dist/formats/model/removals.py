"""Records the people and photos that were removed from a model, so that a training leaves them out too."""

from collections.abc import Iterable

from pydantic import BaseModel

from oneshot_dist.formats.records import fingerprint


class Removal(BaseModel):
    """One removed person or photo. It holds hashes in place of names and paths, as a tombstone does."""

    person_id: str
    names: list[str]  # the digests of the person's name and of their labels in shards
    photo_id: str | None = None  # None if the person was removed
    path: str | None = None  # the digest of a training photo's path, which still holds if it is cropped anew
    cropping: str | None = None  # how photos were cropped then; the path counts only once that has changed
    by_hand: bool = True  # False if it only left a synced folder, to which it may return


def digest(text: str) -> str:
    return fingerprint(text)


def removed_people(removals: Iterable[Removal]) -> dict[str, Removal]:
    """Returns the latest removal of a whole person under the digest of each of their names."""
    return {name: removal for removal in removals if not removal.photo_id for name in removal.names}
