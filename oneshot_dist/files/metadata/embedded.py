"""Reads the XMP, IPTC and EXIF that are embedded in a photo, without decoding its pixels."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO

import pi_heif
from PIL import ExifTags, Image, IptcImagePlugin

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.metadata import rdf
from oneshot_dist.files.storage import Location

_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF", "JPEG2000")
_EXTENSION = b"http://ns.adobe.com/xmp/extension/\0"
_EXTENSION_HEADER_BYTES = len(_EXTENSION) + 32 + 4 + 4  # then come a checksum, a length and an offset
_ABOUT_PEOPLE = "*/mwg-rs:* | */Iptc4xmpExt:* | */oneshot:* | */*[.//MPRI:Regions]"
_IPTC_CAPTION, _IPTC_DATE, _IPTC_TIME = (2, 120), (2, 55), (2, 60)
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_METADATA = (b"iTXt", b"tEXt", b"zTXt", b"eXIf")

pi_heif.register_heif_opener()
Image.init()


@dataclass
class Embedded:
    """What a photo holds. Captions and dates are those outside XMP, as written, the most trusted first."""

    xmp: rdf.Element | None = None
    captions: list[str] = field(default_factory=list)
    dates: list[str] = field(default_factory=list)


def read_embedded(stream: IO[bytes]) -> Embedded:
    """Returns whatever is undamaged. Raises OSError only if the file itself cannot be read."""
    found = Embedded()
    with _ignoring_damage(), _opened(stream) as image:
        with _ignoring_damage():
            found.xmp = _xmp(image)
        iptc, exif = ("", ""), ("", "")
        with _ignoring_damage():
            iptc = _iptc_caption_and_date(image)
        with _ignoring_damage():
            exif = _exif_caption_and_date(image)
        # Editors write captions in IPTC, and cameras write dates in EXIF.
        found.captions, found.dates = [iptc[0], exif[0]], [exif[1], iptc[1]]
    return found


def embedded_xmp(photo: Location) -> bytes | None:
    """Returns the photo's XMP, if it has any that is valid. Raises OSError if the file cannot be read."""
    with photo.open(read_ahead=False) as stream:
        document = read_embedded(stream).xmp
    return None if document is None else rdf.serialise(document)


@contextmanager
def _ignoring_damage() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Decoders report damage as anything from OSError to struct.error.
        if isinstance(error, MemoryError | OneShotError) or getattr(error, "errno", None):
            raise


def _opened(stream: IO[bytes]) -> Image.Image:
    is_png = stream.read(len(_PNG_SIGNATURE)) == _PNG_SIGNATURE
    stream.seek(0)
    return Image.open(io.BytesIO(_with_pixels_last(stream.read())) if is_png else stream, formats=_FORMATS)


def _with_pixels_last(png: bytes) -> bytes:
    """Moves the metadata that follows a PNG's pixels before them, or Pillow would decode them to get it."""
    start, pixels_start, late = len(_PNG_SIGNATURE), 0, []
    while start + 8 <= len(png):
        length, kind = struct.unpack_from(">I4s", png, start)
        end = start + 12 + length
        if kind == b"IDAT":
            pixels_start = pixels_start or start
        elif pixels_start and kind in _PNG_METADATA:
            late.append(png[start:end])
        start = end
    return b"".join([png[:pixels_start], *late, png[pixels_start:]]) if late else png


def _xmp(image: Image.Image) -> rdf.Element | None:
    if not (packet := image.info.get("xmp")):
        return None
    document = rdf.parse((packet.encode() if isinstance(packet, str) else packet).rstrip(b"\0"))
    segments = [data for _, data in getattr(image, "applist", ()) if data.startswith(_EXTENSION)]
    # What does not fit in a JPEG's first 64 KiB of XMP goes in further segments. That is mostly depth maps
    # and previews, so only what is about people is taken.
    if extension := b"".join(data[_EXTENSION_HEADER_BYTES:] for data in sorted(segments)):
        with suppress(ValueError):
            rdf.add_description(document).extend(rdf.find(rdf.parse(extension), _ABOUT_PEOPLE))
    return document


def _iptc_caption_and_date(image: Image.Image) -> tuple[str, str]:
    records = IptcImagePlugin.getiptcinfo(image) or {}  # type: ignore[arg-type]
    caption, date, time = (_text(records.get(key)) for key in (_IPTC_CAPTION, _IPTC_DATE, _IPTC_TIME))
    return caption, f"{date} {time}"


def _exif_caption_and_date(image: Image.Image) -> tuple[str, str]:
    exif = Image.Image.getexif(image)  # A PNG's own method would decode the pixels.
    camera = exif.get_ifd(ExifTags.IFD.Exif)
    date, zone = (
        _text(camera.get(tag)) for tag in (ExifTags.Base.DateTimeOriginal, ExifTags.Base.OffsetTimeOriginal)
    )
    caption = _text(exif.get(ExifTags.Base.ImageDescription))
    return "" if caption == _text(exif.get(ExifTags.Base.Model)) else caption, date + zone


def _text(value: object) -> str:
    """Decodes a field that may be in UTF-8 or, from older programs, in the Western Windows code page."""
    if isinstance(value, list):
        value = value[0]
    if isinstance(value, str):
        value = value.encode("latin-1", "replace")  # This undoes Pillow's decoding of EXIF.
    if not isinstance(value, bytes):
        return ""
    data = value.partition(b"\0")[0].strip()
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")
