from concurrent.futures import ThreadPoolExecutor

import pytest

from oneshot_dist.errors import OneShotError
from oneshot_dist.storage import Location


def test_awkward_names_are_names(anywhere):
    names = ["a b+c%20#d.jpg", "[1]*?.jpg", "김연아/é.jpg", "x::y.jpg", "~tilde"]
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


def test_other_schemes_are_refused():
    with pytest.raises(OneShotError, match="gs://bucket: only local paths and s3"):
        Location.of("gs://bucket")
