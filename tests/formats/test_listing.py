import csv
import io
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.labelled_photos import list_source
from oneshot_dist.files.spreadsheet import parse_csv
from oneshot_dist.files.storage import Location


def listed(tmp_path, content):
    (tmp_path / "labels.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    photos = list_source(Location.of(tmp_path / "labels.csv")).photos
    return [(file.url.removeprefix(f"{tmp_path}/"), name) for file, name in photos]


@pytest.mark.parametrize(
    "content",
    [
        "path,person\na/1.jpg,Zoë Lee\nb.jpg,\n",
        "\ufeffPath;PERSON\r\na/1.jpg;Zoë Lee\r\nb.jpg;\r\n;\r\n",
        "path\tperson\ra\\1.jpg\tZoë\xa0 Lee \rb.jpg",
        'My photos,,\n\nperson, path,notes\n"Zoë Lee", ./a/1.jpg,"one,\ntwo"\n\n,b.jpg,\n',
        "sep=;\npath;person\na/1.jpg;Zoe\u0308 Lee\npath;person\na/1.jpg;Zoë Lee\nb.jpg;\n",
    ],
)
def test_a_csv_as_people_save_it_reads_like_a_clean_one(content, tmp_path):
    assert listed(tmp_path, content) == [("a/1.jpg", "Zoë Lee"), ("b.jpg", "")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("file,name\na,b\n", "no header row"),
        ("path,person\n", "no photos"),
        ("path,person\na.jpg,Lee, Ann\n", "line 2: more cells"),
        ("path,person\na.jpg,Ann\na.jpg,Bob\n", "line 3: a.jpg is both 'Ann' and 'Bob'"),
        ("path,person\n,Ann\n", "line 2: the path is empty"),
        ('path,person\na.jpg,"Ann\nb.jpg,Bob\n', "quote left open"),
        ("path,person,Person\na,b,c\n", "same name"),
        ("path,person\na.jpg,Zoë\n".encode("cp1252"), "save it as CSV UTF-8"),
    ],
)
def test_a_doubtful_csv_is_refused_with_the_cause(content, cause, tmp_path):
    with pytest.raises(OneShotError, match=rf"labels\.csv.*{cause}"):
        listed(tmp_path, content)


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ('path,person,notes\na.jpg,Ann,"open\nb.jpg,Bob,x\n', 2),
        ('path,person,notes\na.jpg,Ann,x\nb.jpg,Bob,"cut short', 3),
        ('path,person,notes\na.jpg,Ann,"open\nb.jpg,Bob,"quoted"\nc.jpg,Cy,x\n', 2),
        ('path,person,notes\na.jpg,Ann,"open\nb.png,Bob,a 12"\nc.jpg,Cy,x\n', 2),
        ('path;person;notes\ra.jpg;Ann;"open\rb.jpg\rc.jpg;Cy;"\r', 2),
        ('notes,path,person\n"open,a.jpg,Ann\na 12",b.jpg,Bob\n', 2),
        ('path,person,notes\nfirst,Ann,"open\nsecond,Bob,a 12"\n', 2),
        ('path,person,notes\na.jpg,Ann,"open\nscans/2,Bob,a 12"\n', 2),
        ('path,notes,person\na.jpg,"open,"Ann"\n', 2),
        ('path,person,"notes\na.jpg,Ann,x\n', 1),
        pytest.param('path,person,notes\na.jpg,Ann,"open\n' + "b.jpg,Bob,x\n" * 20_000, 2, id="long"),
    ],
)
def test_an_open_quote_in_any_column_is_refused_at_its_line(content, line, tmp_path):
    with pytest.raises(OneShotError, match=rf"labels\.csv, line {line}: is a quote left open"):
        listed(tmp_path, content)


@pytest.mark.parametrize(
    "caption",
    [
        "One line\nand another",
        'Ann, left, says "hello".\r\n\r\nParis, France, 2020\nPhoto: www.example.com',
        "Scanned from old.jpg\nby the archive\n",
    ],
)
def test_a_caption_of_several_lines_is_one_cell(caption, tmp_path):
    rows = [("path", "caption", "person"), ("a.jpg", caption, "Ann"), ("b.jpg", caption, "Bob")]
    csv.writer(text := io.StringIO()).writerows(rows)
    assert listed(tmp_path, text.getvalue()) == [("a.jpg", "Ann"), ("b.jpg", "Bob")]


def test_a_stray_quote_that_hides_nothing_is_text(tmp_path):
    content = 'path,notes,person\na.jpg,a 12" print,Ann\nb.jpg,"Hi" he said,"Bob" \n'
    assert listed(tmp_path, content) == [("a.jpg", "Ann"), ("b.jpg", "Bob")]


cells = st.text(",;|\"'=aé김\\/", min_size=1, max_size=8)


@given(
    st.lists(st.tuples(cells, cells), max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_whatever_a_csv_writer_writes_is_read_back(rows, separator, quoting):
    csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerows(
        [("path", "person"), *rows]
    )
    assert [
        tuple(cells) for _, cells in parse_csv(io.StringIO(text.getvalue(), ""), "", ["path", "person"])
    ] == rows


def test_paths_in_a_csv_on_s3_are_relative_to_it(bucket):
    (bucket / "photos/a.jpg").write(b"123")
    (bucket / "lists/labels.csv").write(b"path,person\n../photos/a.jpg,Ann\nmissing.jpg,Bob\n")
    photos = list_source(bucket / "lists/labels.csv").photos
    assert [file[:2] for file, _ in reversed(photos)] == [
        (f"{bucket}/photos/a.jpg", 3),
        (f"{bucket}/lists/missing.jpg", 0),
    ]


def test_folders_name_people_and_clutter_is_passed_over(anywhere):
    zoe = unicodedata.normalize("NFD", "Zoë")
    for name in (
        f"{zoe}/2020/a.JPG",
        "Zoë/b",
        "Zoë/._b",
        "Zoë/b.xmp",
        ".DS_Store",
        "README",
        "__MACOSX/Zoë/c.jpg",
    ):
        (anywhere / name).write(b"x")
    assert sorted((Location(file.url).name, name) for file, name in list_source(anywhere).photos) == [
        ("a.JPG", "Zoë"),
        ("b", "Zoë"),
    ]
    (anywhere / "loose.jpg").write(b"x")
    with pytest.raises(OneShotError, match=r"loose\.jpg: not inside a person's folder"):
        list_source(anywhere)
