import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location
from tests.support.commands import exported, oneshot, refused
from tests.support.patterns import save_pattern


def test_awkward_names_are_names(anywhere):
    names = ["a b+c%20#d.jpg", "[1]*?.jpg", "김연아/é.jpg", "x::y.jpg", "~tilde", "a?versionId=1", "a"]
    for name in names:
        (anywhere / name).write(name.encode())
    (anywhere.parent / "place-beside/other").write(b"")
    listed = {file.url: file for file in anywhere.files()}
    assert {url: Location(url).read().decode() for url in listed} == {
        (anywhere / name).url: name for name in names
    }
    assert all(Location(url).entry() == file for url, file in listed.items())


def test_of_many_creators_exactly_one_wins(anywhere):
    def create(number):
        try:
            (anywhere / "commit").create(b"%d" % number)
        except FileExistsError:
            return None
        return b"%d" % number

    with ThreadPoolExecutor(8) as pool:
        winners = list(filter(None, pool.map(create, range(8))))
    assert winners == [(anywhere / "commit").read()]
    assert len(list(anywhere.files())) == 1


def test_a_failed_write_leaves_the_old_file(anywhere):
    (anywhere / "file").write(b"old")
    with pytest.raises(KeyboardInterrupt), (anywhere / "file").writing() as stream:
        stream.write(b"new")
        raise KeyboardInterrupt
    assert [Location(file.url).read() for file in anywhere.files()] == [b"old"]


def test_links_are_followed_but_not_in_circles(tmp_path):
    (tmp_path / "elsewhere").mkdir(), (tmp_path / "top").mkdir()
    (tmp_path / "elsewhere/photo").write_text("x")
    (tmp_path / "top/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "top/circle").symlink_to(tmp_path / "top")
    (tmp_path / "top/broken").symlink_to(tmp_path / "nothing")
    listed = {file.url: file.size for file in Location.of(tmp_path / "top").files()}
    assert listed == {f"{tmp_path}/top/linked/photo": 1, f"{tmp_path}/top/broken": 0}


def test_ranges_and_streams_give_the_bytes_asked_for(anywhere):
    data = bytes(range(251)) * 70_000
    with (anywhere / "file").writing() as stream:  # long enough to go up in parts
        stream.write(data)
    assert (anywhere / "file").read_range(1000, 17) == data[1000:1017]
    for read_ahead in (True, False):
        with (anywhere / "file").open(read_ahead) as stream:
            assert stream.read(5) == data[:5] and stream.seek(-9, 2) and stream.read(99) == data[-9:]
            assert stream.seek(7) and stream.read() == data[7:] and not stream.read(1)


def test_files_and_folders_are_told_apart(anywhere):
    for name in ("a/b/c", "a/d", "ab"):
        (anywhere / name).write(b"")
    kinds = [(each.is_file(), each.is_folder()) for each in (anywhere / "a", anywhere / "ab", anywhere / "x")]
    assert kinds == [(False, True), (True, False), (False, False)]
    assert {each.name for each in (anywhere / "a").children()} == {"b", "d"}
    (anywhere / "a").delete_folder()
    assert anywhere.children() == [anywhere / "ab"] and (anywhere / "a").children() == []


def test_an_object_that_changes_while_it_is_read_is_not_mixed(bucket):
    repeats = io.DEFAULT_BUFFER_SIZE  # The first read must not be able to buffer the whole object.
    (bucket / "file").write(b"old" * repeats)
    with (bucket / "file").open(read_ahead=False) as stream:
        stream.read(3)
        (bucket / "file").write(b"new" * repeats)
        with pytest.raises(OneShotError, match="changed while it was read"):
            stream.read()


def test_a_replaced_file_keeps_its_mode_and_its_links(tmp_path):
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to(tmp_path / "private")
    Location.of(tmp_path / "link").write(b"new")
    assert (tmp_path / "private").read_text() == "new" and (tmp_path / "link").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("text", ["", "-"])
def test_an_unset_variable_or_a_dash_is_not_a_path(text):
    with pytest.raises(OneShotError, match="is not a path"):
        Location.of(text)


def test_an_unknown_scheme_or_a_missing_package_is_named():
    with pytest.raises(OneShotError, match="nowhere://bucket: Protocol not known"):
        Location.of("nowhere://bucket").is_folder()
    with pytest.raises(OneShotError, match=r"gs://bucket: .*gcsfs"):
        Location.of("gs://bucket").is_folder()


def test_any_fsspec_url_can_be_a_corpus_but_not_an_output(model, bucket, tmp_path):
    """s3a:// is fsspec's other name for s3fs, so it takes the path of gs:// and az:// to a real server."""
    for person, name in enumerate(["a.png", "deep/er/b::c [1].png"], 4):
        (bucket / f"photos/{name}").write(save_pattern(tmp_path / "photo.png", person, 50).read_bytes())
    (bucket / "list.csv").write(b"path\nphotos/a.png\nphotos/gone.png")
    other = Location.of(bucket.url.replace("s3:", "s3a:"))
    tag = "tag", model, other / "photos", "--out"
    assert oneshot(*tag, tmp_path / "results")["scored"] == 2
    assert [(row["path"], row["person"]) for row in exported(tmp_path / "results", tmp_path)] == [
        (f"{other}/photos/a.png", "person 04"),
        (f"{other}/photos/deep/er/b::c [1].png", "person 05"),
    ]
    (bucket / "photos/a.png").write(save_pattern(tmp_path / "photo.png", 6, 50).read_bytes())
    assert oneshot(*tag, tmp_path / "results")["scored"] == 1
    assert "can only be read" in refused(*tag, other / "results")
    oneshot("tag", model, other / "list.csv", "--out", tmp_path / "listed")
    assert [row["status"] for row in exported(tmp_path / "listed", tmp_path)] == ["ok", "unreadable"]


def test_writing_shards_imports_no_torch():
    script = "import sys; from oneshot_dist.formats.shards.shard_set import *; ShardWriter()"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'torch' not in sys.modules"], check=True)
