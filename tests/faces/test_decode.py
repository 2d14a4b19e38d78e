import numpy as np
import pytest
from PIL import Image

from oneshot_dist.errors import BadImageError
from oneshot_dist.files import images
from oneshot_dist.files.images import decode_photo
from tests.support.forms import saved
from tests.support.patterns import pattern

PICTURE = pattern(1, 0)[:, :24]


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6  # stored turned a quarter to the left
    assert np.array_equal(decode_photo(saved(Image.fromarray(np.rot90(PICTURE)), "PNG", exif=exif)), PICTURE)


def test_sixteen_bit_grey_is_not_turned_white():
    grey = np.arange(256, dtype=np.uint16).reshape(16, 16)
    assert np.array_equal(decode_photo(saved(Image.fromarray(grey * 257), "PNG"))[..., 1], grey)


def test_what_is_transparent_becomes_white():
    assert decode_photo(saved(Image.new("RGBA", (2, 2), (9, 9, 9, 0)), "PNG")).min() == 255


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"", "empty"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 5 5\n", "unsupported"),
        (saved(Image.fromarray(PICTURE), "JPEG")[:-200], "corrupt"),
        (saved(Image.fromarray(PICTURE), "JPEG")[:12], "corrupt"),
        (saved(Image.fromarray(PICTURE), "PNG")[:100], "corrupt"),
        (saved(Image.new("L", (100, 100)), "PNG"), "too_large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_its_reason(data, status, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 9_999)
    with pytest.raises(BadImageError) as error:
        decode_photo(data)
    assert error.value.status == status


def test_ordinary_files_of_every_format_are_read(assets):
    files = [
        file for file in (assets / "data/formats").glob("*/*") if file.suffix not in ("", ".txt", ".README")
    ]
    assert len(files) > 200
    for file in files:
        photo = decode_photo(file.read_bytes())
        assert (photo.dtype, photo.shape[2]) == (np.uint8, 3), file


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "CMYK", "1"])
def test_a_photo_of_several_strips_has_pillows_own_pixels(mode):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(701, 499, 3), dtype=np.uint8))
    image = image.convert(mode)
    assert np.array_equal(decode_photo(saved(image, "TIFF")), image.convert("RGB"))
