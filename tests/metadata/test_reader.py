"""Reading names, captions and dates from files that ExifTool wrote, and from damaged ones."""

import io
from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from oneshot_dist.files.images import decode_with_orientation
from oneshot_dist.files.mentions import NameIndex, split_words
from oneshot_dist.files.metadata.fields import caption_text, iso_date
from oneshot_dist.files.metadata.reader import PhotoMetadata
from oneshot_dist.files.metadata.sidecars import describe_sidecars, read_sidecars, sidecars_of
from oneshot_dist.files.storage import Location
from tests.support.metadata import exiftool, mwg, xmp

SIZE = 120, 80
BOX = 0.25, 0.3, 0.2, 0.3  # of the stored image


def picture(form="JPEG"):
    """A white box on black, which stands for a face."""
    pixels = np.zeros((SIZE[1], SIZE[0], 3), np.uint8)
    pixels[12:36, 18:42] = 255
    Image.fromarray(pixels).save(stream := io.BytesIO(), form)
    return stream.getvalue()


def faces_in(data):
    """Finds the white box in the upright pixels, and adds other faces where a wrong turn would put it."""
    pixels, orientation = decode_with_orientation(data)
    rows, columns = np.nonzero(pixels[..., 0] > 128)
    height, width = pixels.shape[:2]
    face = {
        "image_width": width,
        "image_height": height,
        "orientation": orientation,
        "width": 24,
        "height": 24,
    }
    lefts, tops = (columns.min(), width - 24 - columns.min()), (rows.min(), height - 24 - rows.min())
    return [face | {"left": left, "top": top} for left in lefts for top in tops]


def test_regions_find_their_face_under_every_orientation(tmp_path):
    microsoft = "-RegionInfoMP={Regions=[{PersonDisplayName=Zoë,Rectangle=0.15|, 0.15|, 0.2|, 0.3}]}"
    commands, photos = [], []
    for orientation in range(1, 9):
        for kind, regions in (("mwg", mwg([("Zoë", BOX)], SIZE)), ("microsoft", microsoft)):
            for target in ("", ".xmp"):
                photos.append(photo := tmp_path / f"{orientation}-{kind}-{len(target)}.jpg")
                photo.write_bytes(picture())
                commands += [[f"-Orientation={orientation}", photo], [regions, f"{photo}{target}"]]
    exiftool(*commands)
    for photo in photos:
        sidecars = [file.read_bytes() for file in tmp_path.glob(f"{photo.name}.xmp")]
        names = PhotoMetadata.read(photo.read_bytes(), sidecars).region_names(faces_in(photo.read_bytes()))
        assert names == ["Zoë", None, None, None], photo.name


def test_a_turned_heics_regions_are_on_the_stored_image(assets):
    data = (assets / "data/awkward/sidecars/phone-turned-6.heic").read_bytes()
    image = {"image_width": 400, "image_height": 300, "orientation": decode_with_orientation(data)[1]}
    face = image | {"left": 98, "top": 78, "width": 84, "height": 117}
    sidecar = xmp(regions=[("Colin", (0.455, 0.651, 0.39, 0.21))], size=(300, 400))
    assert PhotoMetadata.read(data, [sidecar]).region_names([face]) == ["Colin"]


@pytest.mark.parametrize(
    ("orientation", "size", "box", "name"),
    [
        (6, (80, 120), (0.7, 0.25, 0.3, 0.2), "Ann"),  # It was drawn on the upright picture.
        (1, (60, 40), BOX, "Ann"),  # The picture was scaled since.
        (1, (80, 120), BOX, None),  # Its pixels were turned since.
        (1, (120, 120), BOX, None),  # It was cropped since.
    ],
)
def test_the_size_that_regions_were_drawn_on_counts(orientation, size, box, name):
    (exif := Image.Exif())[274] = orientation
    Image.open(io.BytesIO(picture())).save(stream := io.BytesIO(), "JPEG", exif=exif)
    metadata = PhotoMetadata.read(stream.getvalue(), [xmp(regions=[("Ann", box)], size=size)])
    assert metadata.region_names(faces_in(stream.getvalue())) == [name, None, None, None]


def test_a_region_of_the_whole_picture_names_only_a_lone_face():
    metadata = PhotoMetadata.read(picture(), [xmp(regions=[("Ann", (0.5, 0.5, 1, 1))])])
    beside = faces_in(picture())[0]
    central = beside | {"left": 48, "top": 28}
    assert metadata.region_names([central]) == ["Ann"]
    assert metadata.region_names([central, beside]) == [None, None]


def test_captions_dates_and_people_in_each_standard_and_format(tmp_path):
    caption = "Zoë Ó & 김연아"
    in_xmp = [f"-XMP:Description={caption}", "-XMP:DateCreated=1965:07", "-PersonInImage=Ann"]
    in_exif = [f"-EXIF:ImageDescription={caption}", "-EXIF:DateTimeOriginal=2001:02:03 04:05:06"]
    cases = {
        **{
            f"xmp.{form}": (in_xmp, (caption, "1965-07", ["Ann"])) for form in ("jpeg", "png", "webp", "tiff")
        },
        **{
            f"exif.{form}": (in_exif, (caption, "2001-02-03T04:05:06", []))
            for form in ("jpeg", "png", "tiff")
        },
        "zone.jpeg": ([in_exif[1], "-OffsetTimeOriginal=+09:00"], (None, "2001-02-03T04:05:06+09:00", [])),
        "latin.jpeg": (["-Caption-Abstract=Zoë", "-IPTC:DateCreated=1999:12:31"], ("Zoë", "1999-12-31", [])),
        "utf8.jpeg": (["-CodedCharacterSet=\x1b%G", f"-Caption-Abstract={caption}"], (caption, None, [])),
        "camera.jpeg": (
            ["-XMP:Description=SONY DSC", "-ImageDescription=X-T2", "-Model=X-T2"],
            (None, None, []),
        ),
        "digikam.jpeg": (["-RegionInfoMP={Regions=[{PersonDisplayName=Ann}]}"], (None, None, ["Ann"])),
    }
    for name in cases:
        (tmp_path / name).write_bytes(picture(name.partition(".")[2]))
    exiftool(*([*arguments, tmp_path / name] for name, (arguments, _) in cases.items()))
    for name, (_, expected) in cases.items():
        found = PhotoMetadata.read((tmp_path / name).read_bytes(), [])
        assert (found.caption, found.captured, found.persons) == expected, name
    found = PhotoMetadata.read((tmp_path / "xmp.jpeg").read_bytes(), [b"<broken", xmp("Nearer")])
    assert (found.caption, found.persons) == ("Nearer", ["Ann"])


def test_xmp_after_a_pngs_pixels_is_read():
    stream, png = io.BytesIO(), picture("PNG")
    PngImagePlugin.putchunk(stream, b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp("Late"))
    assert PhotoMetadata.read(png[:-12] + stream.getvalue() + png[-12:], []).caption == "Late"


def test_placeholders_are_neither_names_nor_captions():
    regions = [("Unknown", BOX), ("ffffffffffffffff", BOX)]
    assert not PhotoMetadata.read(picture(), [xmp(regions=regions)]).names_anyone()
    for text in (
        "OLYMPUS DIGITAL CAMERA   ",
        "<KENOX S1050 / Samsung S1050>",
        "DCIM\\100GOPRO",
        "IMG_0012",
        " ",
    ):
        assert caption_text(text) is None
    assert caption_text(" Ann with her new digital camera ") == "Ann with her new digital camera"


@given(st.lists(st.tuples(st.floats(0, 0.999), st.binary(max_size=4)), min_size=1, max_size=4), st.booleans())
def test_damage_to_a_photo_or_a_sidecar_leaves_the_other_readable(changes, in_sidecar):
    def damaged(data):
        for place, noise in changes:
            start = int(place * len(data))
            data = data[:start] + noise + data[start + 2 :]
        return data

    sidecar, stream = xmp("Far", ["Ann"], [("Bob", BOX)], size=SIZE), io.BytesIO()
    Image.new("RGB", (8, 8)).save(stream, "JPEG", xmp=xmp(date="1970", regions=[("Cy", BOX)]))
    if in_sidecar:
        metadata = PhotoMetadata.read(stream.getvalue(), [damaged(sidecar)])
        assert metadata.captured == "1970"
    else:
        metadata = PhotoMetadata.read(damaged(stream.getvalue()), [sidecar])
        assert metadata.caption == "Far"
    assert metadata.region_names(faces_in(picture()))[0]


@given(st.lists(st.sampled_from(["nan", "inf", "-1", "0", "", "1e400", "x"]), min_size=6, max_size=6))
def test_a_region_with_impossible_numbers_marks_no_face(numbers):
    metadata = PhotoMetadata.read(picture(), [xmp(regions=[("Ann", numbers[:4])], size=numbers[4:])])
    assert metadata.region_names(faces_in(picture())) == [None] * 4


@given(st.datetimes(datetime(1826, 1, 1)).map(lambda moment: moment.replace(microsecond=0)))
def test_each_standards_dates_become_the_same(moment):
    for form in ("%Y:%m:%d %H:%M:%S", "%Y%m%d %H%M%S", "%Y-%m-%dT%H:%M:%S.25"):
        assert iso_date(moment.strftime(form)) == moment.isoformat()


def test_dates_that_cameras_leave_unset_are_none():
    assert not any(map(iso_date, ["0000:00:00 00:00:00", "    :  :     :  :  ", "2001:02:30 00:00:00"]))


def test_which_sidecars_are_a_photos(tmp_path):
    expected = {
        "a.jpg": ["a.jpg.xmp", "a.xmp"],
        "b.1.JPG": ["b.1.XMP"],
        "c.jpg": [],
        "c.cr2": ["c.cr2.xmp"],
        "d": ["d.xmp"],
        "e.jpg": [],
    }
    sidecars = ["c.xmp", *(name for names in expected.values() for name in names)]
    for name in (*expected, *sidecars):
        (tmp_path / name).write_text(name)
    listed = [{"path": str(tmp_path / name), "size": 1, "stamp": "s", "ctime": 0} for name in sidecars]
    photos = pa.chunked_array([[str(tmp_path / name) for name in expected]])
    described = describe_sidecars(photos, pa.Table.from_pylist(listed)).to_pylist()
    for (name, theirs), description in zip(expected.items(), described, strict=True):
        assert read_sidecars(str(tmp_path / name), description) == ([*map(str.encode, theirs)], True)
        alone = sidecars_of(Location.of(tmp_path / name))
        assert sorted(Location(url).name for url, *_ in alone) == theirs


def mentioned(names, text):
    found = NameIndex((name, name) for name in names).mentions(split_words(text))
    return [name for mention in found for name in sorted(mention.person_ids)]


def test_names_are_found_as_whole_words_and_the_longest_wins():
    names = ["Ann_Lee", "Ann Lee Smith", "José O'Neil", "राम", "王菲"]
    text = (
        "ANN LEE SMITH, Joann Lee, Ann Leeds, Jose\u0301 O\u2019Neil's dog, रामू, 歌手王菲在北京 and ann\nlee."
    )
    assert mentioned(names, text) == ["Ann Lee Smith", "José O'Neil", "王菲", "Ann_Lee"]


@given(
    st.lists(st.text("abcéñøßЖж", min_size=1, max_size=6), min_size=1, max_size=3),
    st.sampled_from([str.upper, str.lower, str.title]),
    st.sampled_from([" ", ", ", "(", "—", "\n"]),
)
def test_a_name_is_found_in_any_case_but_never_inside_a_word(words, case, gap):
    name, written = "_".join(words), case(" ".join(words))
    assert mentioned([name], f"x{gap}{written}{gap}x") == [name]
    assert mentioned([name], f"x{written}") == mentioned([name], f"{written}x") == []
