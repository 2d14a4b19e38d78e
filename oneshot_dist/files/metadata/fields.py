"""Cleans the names, captions and dates that cameras and photo software write."""

import re
from datetime import datetime

from oneshot_dist.files.labelled_photos import clean_name

_LONGEST_CAPTION = 10_000
# Programs write these for a face that nobody has named. The last is Picasa's.
_NOBODY = ("unknown", "unnamed", "unconfirmed", "ignored", "ffffffffffffffff")
_BOILERPLATE = re.compile(
    r"(?i)(\w+ ){0,2}digital (still |game )?camera|sony dsc|samsung( camera pictures)?|casio computer.*|<.*>"
    r"|default|picasa|dcim([\\/]\S*)?|exif_jpeg\w*|(img|dsc[fn]?)[_-]?\d+(\.\w+)?|[\W_]*"
)
_DATE = re.compile(
    r"(?P<year>\d{4})(?:[-:]?(?P<month>\d\d)(?:[-:]?(?P<day>\d\d)"
    r"(?:[T ](?P<hour>\d\d):?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:\.\d+)?)?"
    r"(?P<zone>Z|[+-]\d\d:?\d\d)?)?)?)?",
    re.ASCII,
)


def person_name(text: str) -> str:
    """Returns the name, or "" if it only stands for an unnamed face."""
    name = clean_name(text)
    return "" if name.casefold() in _NOBODY else name


def caption_text(text: str) -> str | None:
    """Returns the caption, or None if it is empty or is what a camera writes on every photo."""
    caption = text.strip()[:_LONGEST_CAPTION]
    return None if _BOILERPLATE.fullmatch(caption) else caption


def iso_date(text: str) -> str | None:
    """Converts a date from XMP, EXIF or IPTC to ISO 8601, or returns None if it is not a real date.

    It stays as precise as it was written, since an old photo may be dated only by its year.
    """
    if not (match := _DATE.match(text.strip())):
        return None
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
    try:
        moment = datetime(year, month or 1, day or 1, hour, minute, second)
    except ValueError:
        return None
    if not month or not day:  # IPTC writes zeros for what is unknown.
        return f"{year:04d}-{month:02d}" if month else f"{year:04d}"
    if not match["hour"]:
        return moment.date().isoformat()
    zone = (match["zone"] or "").replace("Z", "+0000").replace(":", "")
    return moment.isoformat() + (zone and f"{zone[:3]}:{zone[3:]}")
