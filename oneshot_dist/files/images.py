"""Decodes any ordinary image file to upright 8-bit RGB, and converts aligned crops to and from JPEG."""

import hashlib
import io
from typing import IO

import cv2
import numpy as np
import pi_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from oneshot_dist.errors import BadImageError

MAX_PIXELS = 250_000_000
_HASH_DIGITS = 24
MAX_FILE_BYTES = 1 << 30

# Naming the formats keeps Pillow from handing an archive's files to Ghostscript and the like.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "PPM", "AVIF", "HEIF", "JPEG2000")
_JPEG_START = b"\xff\xd8\xff"
_JPEG_SCAN, _JPEG_END = b"\xff\xda", b"\xff\xd9"
_STRIP_PIXELS = 1 << 17
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pi_heif.register_heif_opener()
Image.init()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS


def decode_photo(data: bytes) -> np.ndarray:
    """Returns the first frame as [height, width, 3], turned as its EXIF says."""
    return decode_with_orientation(data)[0]


def decode_with_orientation(data: bytes) -> tuple[np.ndarray, int]:
    if not data:
        raise BadImageError("empty", "the file has no bytes")
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            # A HEIC's decoder turns it upright, and then resets its orientation.
            orientation = image.info.get("original_orientation")
            orientation = orientation if orientation in _TURNS else _orientation(image)
            image.load()  # Pillow turns a TIFF upright by itself as it loads.
            turn = _TURNS.get(_orientation(image))
            return _to_rgb(image if turn is None else image.transpose(turn)), orientation
    except Image.DecompressionBombError:
        raise BadImageError("too_large", f"more than {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        if data.startswith(_JPEG_START):
            raise BadImageError("corrupt", "the JPEG header is damaged") from None
        raise BadImageError("unsupported", "not an image in a supported format") from None
    except MemoryError:
        raise  # This is the machine's fault, and must not be recorded against the file.
    except Exception as error:  # Decoders report damage as anything from OSError to struct.error.
        raise BadImageError("corrupt", str(error)) from None


def read_header(data: bytes) -> tuple[int, int | None]:
    """Reads a header. Returns the number of pixels, and the orientation if a GPU can decode the file."""
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            # A cut file has no end marker after its last scan. Some cameras add bytes after that marker.
            is_whole = data.endswith(_JPEG_END) or data.rfind(_JPEG_END) > data.rfind(_JPEG_SCAN)
            pixels = image.width * image.height
            is_plain = (
                image.format in ("JPEG", "MPO")
                and image.mode in ("RGB", "L")
                and is_whole
                and pixels <= MAX_PIXELS
            )
            return pixels, _orientation(image) if is_plain else None
    except Exception:  # Decoding the file will give the reason.
        return 0, None


def content_hash(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()[:_HASH_DIGITS]


def stream_hash(stream: IO[bytes]) -> str:
    """Returns the `content_hash` of a file that may be too large to hold in memory."""
    return hashlib.file_digest(stream, "sha256").hexdigest()[:_HASH_DIGITS]  # type: ignore[call-overload]


def _orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return int(orientation) if orientation in _TURNS else 1


def _to_rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's convert clips deep grey to white. 12-bit data often sits in 16, so scale by the peak.
        grey = np.asarray(image, dtype=np.float32).clip(min=0)
        return cv2.cvtColor(cv2.convertScaleAbs(grey, alpha=255 / (grey.max() or 1)), cv2.COLOR_GRAY2RGB)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    # The pixels are copied in strips, since Pillow makes two more copies of whatever NumPy asks for.
    (width, height), rows = image.size, max(1, _STRIP_PIXELS // image.width)
    pixels = np.empty((height, width, 3), np.uint8)
    for top in range(0, height, rows):
        strip = image.crop((0, top, width, min(height, top + rows)))
        pixels[top : top + rows] = np.asarray(strip if strip.mode == "RGB" else strip.convert("RGB"))
    return pixels


def encode_crop(crop: np.ndarray) -> bytes:
    full_colour = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    bgr = cv2.cvtColor(crop, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 95, *full_colour])[1].tobytes()


def decode_crop(image: bytes | memoryview) -> np.ndarray:
    crop = cv2.imdecode(np.frombuffer(image, np.uint8), cv2.IMREAD_COLOR_RGB)
    if crop is None:
        raise BadImageError("corrupt", "a stored crop is not an image")
    return crop
