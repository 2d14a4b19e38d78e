"""Path arithmetic for folders that refer to one another, and that users move and copy."""

import os
import posixpath

from oneshot_dist.files.storage import Location


def is_same_place(first: Location, second: Location) -> bool:
    """Returns whether two paths lead to one folder, even if through a link or a second mount point."""
    if first == second:
        return True
    try:
        return first.is_local and second.is_local and os.path.samefile(first.url, second.url)
    except OSError:
        return False


def moved_along(place: Location, old_anchor: Location, new_anchor: Location) -> Location | None:
    """Returns where `place` would be if it had been moved or copied together with the anchor.

    Returns None if the two were not on one file system or in one bucket, and so cannot have moved together.
    """
    store, path = _store_and_path(place)
    old_store, old_path = _store_and_path(old_anchor)
    new_store, new_path = _store_and_path(new_anchor)
    if store != old_store:
        return None
    moved = posixpath.normpath(posixpath.join(new_path, posixpath.relpath(path, old_path)))
    return Location.of(new_store + moved)


def _store_and_path(place: Location) -> tuple[str, str]:
    if place.is_local:
        return "", place.url
    scheme, _, path = place.url.partition("://")
    bucket, _, key = path.partition("/")
    return f"{scheme}://{bucket}", f"/{key}"
