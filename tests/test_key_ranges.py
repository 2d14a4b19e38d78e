import json
import random
import string
import threading
from bisect import bisect_right
from collections import Counter

import pytest

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import map_threaded, s3
from oneshot_dist.files.storage.key_ranges import Page, list_in_parallel

LAYOUTS = {
    "numbered": lambda chance, number: f"IMG_{number:08d}.jpg",
    "unpadded": lambda chance, number: str(number),
    "hashed": lambda chance, number: chance.randbytes(8).hex(),
    "mixed case": lambda chance, number: "".join(chance.choices(string.ascii_letters, k=8)),
    "dated": lambda chance, number: f"20{chance.randrange(25):02d}/{chance.randrange(12):02d}/{number}.jpg",
    "skewed": lambda chance, number: f"{'m/one/deep/folder/' if number % 50 else chance.random()}{number}",
    "awkward": lambda chance, number: "".join(chance.choices("a0 /%+é김\uffff😀", k=chance.randint(1, 6))),
}


class Store:
    """Answers as S3 does. With `chance`, pages are often short or empty, which S3 is allowed to make them."""

    def __init__(self, keys, chance=None):
        self.keys, self.chance, self.requests = sorted(set(keys), key=str.encode), chance, []

    def fetch(self, after, token, most):
        if token:
            start, after = json.loads(token)
        else:
            start = bisect_right(self.keys, after.encode(), key=str.encode)
        self.requests.append(after)  # All pages of a range count under the string where it started.
        if self.chance and self.chance.random() < 0.3:
            most = self.chance.randint(0, most)
        keys = self.keys[start : start + most]
        return Page(keys, keys, json.dumps([start + most, after]) if start + most < len(self.keys) else None)


def store_of(layout, count, seed=0):
    chance = random.Random(seed)
    return Store(f"p/{LAYOUTS[layout](chance, number)}" for number in range(count))


def listed(fetch, page_keys, most_requests=8):
    return sorted(key for keys in list_in_parallel(fetch, "p/", page_keys, most_requests) for key in keys)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_key_is_listed_once(layout):
    for seed in range(25):
        chance = random.Random(seed)
        store = store_of(layout, chance.choice([0, 1, 30, 600]), seed)
        store.chance = chance if seed % 2 else None
        assert listed(store.fetch, chance.choice([1, 2, 7, 20]), chance.choice([1, 3, 32])) == store.keys, (
            seed
        )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_long_listing_is_spread_over_ranges_for_few_extra_requests(layout):
    store = store_of(layout, 40_000)
    assert listed(store.fetch, 100, 32) == store.keys
    pages = len(store.keys) / 100
    assert max(Counter(store.requests).values()) < pages / 3
    assert len(store.requests) < 3 * pages


def test_a_slow_reader_holds_the_listing_back():
    store = store_of("hashed", 5000)
    for taken, _ in enumerate(list_in_parallel(store.fetch, "p/", 10, 4), 1):
        assert len(store.requests) <= taken + 4


@pytest.mark.parametrize("failing", [0, 2, 3, 40])
def test_a_failed_request_fails_the_listing(failing):
    store, numbers, lock = store_of("hashed", 1000), iter(range(10_000)), threading.Lock()

    def fetch(*arguments):
        with lock:
            if next(numbers) == failing:
                raise PermissionError
        return store.fetch(*arguments)

    with pytest.raises(PermissionError):
        listed(fetch, 10)


def test_a_store_that_does_not_sort_is_listed_in_one_range_or_refused():
    store = store_of("hashed", 500)
    store.keys.reverse()
    assert listed(store.fetch, 10) == store.keys[::-1]
    store.keys.reverse()
    store.keys[33], store.keys[34] = store.keys[34], store.keys[33]
    with pytest.raises(OneShotError, match="out of order"):
        listed(store.fetch, 10)


def test_a_real_store_is_listed_in_ranges_and_a_small_prefix_in_one_request(bucket, monkeypatch):
    chance = random.Random(0)
    layouts = [LAYOUTS[name] for name in ("numbered", "hashed", "dated", "skewed")]
    names = {layout(chance, number) for layout in layouts for number in range(50)}
    names |= {
        f"{folder}{mark}{number}" for folder in ("a b", "김") for mark in "/+%-&" for number in range(5)
    }
    map_threaded(lambda name: (bucket / f"p/{name}").write(name.encode()), names)
    for name in ("o", "p-beside/a", "p0", "q/a"):
        (bucket / name).write(b"")
    requests, request = [], s3.request

    def recorded(*arguments, **options):
        requests.append(options)
        return request(*arguments, **options)

    monkeypatch.setattr(s3, "request", recorded)
    in_one_page = list((bucket / "p").scan())
    assert len(requests) == 1
    assert {url: size for url, size, _, _ in in_one_page} == {
        f"{bucket}/p/{name}": len(name.encode()) for name in names
    }
    monkeypatch.setattr(s3, "PAGE_KEYS", 4)
    assert sorted((bucket / "p").scan()) == sorted(in_one_page)
    assert sum("StartAfter" in options for options in requests) > 5
    assert len(list(bucket.scan())) == len(names) + 4


def test_botocore_is_spared_the_objects_of_a_listing(bucket):
    (bucket / "a&b é").write(b"12")
    listed_object = {"Key": "a&b é", "Size": 2, "ETag": f'"{(bucket / "a&b é").entry().stamp}"'}
    assert s3.request("list_objects_v2", bucket.url)["Contents"] == [listed_object]
