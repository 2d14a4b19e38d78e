"""Reads the XMP that is embedded in a photo."""

from contextlib import suppress
from typing import IO

import pi_heif
from PIL import Image

from oneshot_dist.commands.export import rdf
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location

_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF", "JPEG2000")
_EXTENSION = b"http://ns.adobe.com/xmp/extension/\0"
_EXTENSION_HEADER_BYTES = len(_EXTENSION) + 32 + 4 + 4  # then come a checksum, a length and an offset
_ABOUT_PEOPLE = "*/mwg-rs:* | */Iptc4xmpExt:* | */oneshot:* | */*[.//MPRI:Regions]"

pi_heif.register_heif_opener()
Image.init()


def embedded_xmp(photo: Location) -> bytes | None:
    """Returns the photo's XMP, if it has any that is valid. Raises OSError if the file cannot be read."""
    with photo.open(read_ahead=False) as stream:
        try:
            return _read(stream)
        except Exception as error:  # Decoders report damage as anything from OSError to struct.error.
            if isinstance(error, MemoryError | OneShotError) or getattr(error, "errno", None):
                raise
            return None


def _read(stream: IO[bytes]) -> bytes | None:
    with Image.open(stream, formats=_FORMATS) as image:
        if image.format == "PNG" and "xmp" not in image.info:
            image.load()  # A PNG may have its text after its pixels.
        if not (packet := image.info.get("xmp")):
            return None
        document = rdf.parse((packet.encode() if isinstance(packet, str) else packet).rstrip(b"\0"))
        segments = [data for _, data in getattr(image, "applist", ()) if data.startswith(_EXTENSION)]
    # What does not fit in a JPEG's first 64 KiB of XMP goes in further segments. That is mostly depth maps
    # and previews, so only what is about people is taken.
    if extension := b"".join(data[_EXTENSION_HEADER_BYTES:] for data in sorted(segments)):
        with suppress(ValueError):
            rdf.add_description(document).extend(rdf.find(rdf.parse(extension), _ABOUT_PEOPLE))
    return rdf.serialise(document)
