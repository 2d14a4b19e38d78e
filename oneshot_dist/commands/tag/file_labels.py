"""Fills in the columns of a file's rows that come from its metadata."""

from collections import defaultdict
from typing import IO, Any

from oneshot_dist.errors import BadImageError
from oneshot_dist.files.media import is_tar, read_images
from oneshot_dist.files.metadata.reader import PhotoMetadata
from oneshot_dist.files.metadata.sidecars import read_sidecars
from oneshot_dist.files.photos import unreadable_recorded
from oneshot_dist.files.storage import Location
from oneshot_dist.files.video import is_video

Row = dict[str, Any]


def mark_as_read(file: Row) -> None:
    file["sidecars_read"] = file["sidecars"] or ""


def read_photo_metadata(file: Row, photo: bytes | IO[bytes]) -> PhotoMetadata:
    """Reads a photo's sidecars too. If one is out of reach, `file` is left for a later run to read again."""
    sidecars, is_complete = read_sidecars(file["path"], file["sidecars"])
    if not is_complete:
        file["sidecars_read"] = None
    return PhotoMetadata.read(photo, sidecars)


def add_labels(rows: list[Row], metadata: PhotoMetadata) -> None:
    """Labels the rows of one picture. One without faces gets only its date, as it has nobody to name."""
    faces = [row for row in rows if row.get("face_id")]
    for row in rows:
        row["captured"] = metadata.captured
    for face, name in zip(faces, metadata.region_names(faces), strict=True):
        face.update(caption=metadata.caption, persons_in_image=metadata.persons or None, region_name=name)


def relabel(rows: list[Row]) -> bool:
    """Updates the stored rows of one file, and returns False if it or a sidecar cannot be read now."""
    path, file = rows[0]["path"], rows[0]
    mark_as_read(file)
    try:
        if is_tar(path):
            _relabel_members(rows)
        elif not is_video(path):
            with unreadable_recorded(), Location(path).open(read_ahead=False) as stream:
                add_labels(rows, read_photo_metadata(file, stream))
    except BadImageError:
        return False
    for row in rows:
        row["sidecars_read"] = file["sidecars_read"]
    return file["sidecars_read"] is not None


def _relabel_members(rows: list[Row]) -> None:
    by_member = defaultdict(list)
    for row in rows:
        by_member[row["member"]].append(row)
    for member, data in read_images(rows[0]["path"], rows[0]["size"]):
        if isinstance(data, bytes):
            add_labels(by_member[member], PhotoMetadata.read(data, []))
        elif data.status == "unreadable":
            raise data
