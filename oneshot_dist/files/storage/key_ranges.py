"""Lists the sorted keys of an object store as many ranges at once.

A store gives a page of keys after any string, but does not say how its keys are spread. So the listing
starts as one range, and whenever a request could be running but is not, the rest of a range is cut up.
The ranges never overlap and leave no gap, so a poor cut costs a request, and never a key.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import pairwise
from typing import NamedTuple

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import CONCURRENT_REQUESTS

_PAGES_BEFORE_CUTTING = 3  # For fewer, finding out where the keys are takes longer than listing them.
_SAMPLED_KEYS = 20


class Page[T](NamedTuple):
    keys: list[str]
    items: list[T]  # one for each key
    token: str | None  # asks for the next page, and is None on the last


class _Range(NamedTuple):
    after: str
    through: str | None  # None for the range that runs to the end
    token: str | None = None


def list_in_parallel[T](
    fetch: Callable[[str, str | None, int], Page[T]],
    prefix: str,
    page_keys: int,
    most_requests: int = CONCURRENT_REQUESTS,
) -> Iterator[list[T]]:
    """Yields the item of every key once, in no fixed order, and holds at most a page for each request.

    `fetch(after, token, most)` returns up to `most` keys that start with `prefix`. They follow the page
    that gave `token`, or the string `after` if there is no token.
    """
    token, keys, is_sorted, pages = None, [""], True, 0
    while pages < _PAGES_BEFORE_CUTTING or not is_sorted:  # A store that does not sort has no ranges.
        page = fetch("", token, page_keys)
        yield page.items
        if not (token := page.token):
            return
        keys = [keys[-1], *page.keys]
        is_sorted &= _is_sorted(keys)
        pages += 1
    yield from _list_ranges(fetch, _Range(keys[-1], None, token), prefix, page_keys, most_requests)


def _list_ranges[T](
    fetch: Callable[[str, str | None, int], Page[T]],
    whole: _Range,
    prefix: str,
    page_keys: int,
    most_requests: int,
) -> Iterator[list[T]]:
    waiting, alphabet = deque([whole]), set[str]()
    running: dict[Future[Page[T]], _Range] = {}
    pool = ThreadPoolExecutor(most_requests)
    try:
        while waiting or running:
            while waiting and len(running) < most_requests:
                span = waiting.popleft()
                # A new range may well be empty, and a whole page would then be another range's keys.
                running[pool.submit(fetch, span.after, span.token, page_keys if span.token else 1)] = span
            future = wait(running, return_when=FIRST_COMPLETED).done.pop()
            span, page = running.pop(future), future.result()
            if not _is_sorted(page.keys):
                raise OneShotError(f"{prefix}: the store lists keys out of order; give a manifest instead")
            start = bisect_right(page.keys, span.after)
            stop = len(page.keys) if span.through is None else bisect_right(page.keys, span.through)
            if page.token and stop == len(page.keys):
                keys = page.keys[start:]
                cuts = []
                if len(keys) > 1 and len(waiting) + len(running) + 1 < most_requests:
                    sample = keys[:: max(1, len(keys) // _SAMPLED_KEYS)]
                    alphabet.update(filter(str.isalnum, {*"".join(key[len(prefix) :] for key in sample)}))
                    cuts = _cuts(keys[0], keys[-1], span.through, len(prefix), sorted(alphabet))
                ends = [*cuts, span.through]
                waiting.append(_Range(keys[-1] if keys else span.after, ends[0], page.token))
                waiting.extend(map(_Range, cuts, ends[1:], strict=True))
            yield page.items[start:stop]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C must not wait for a request in an outage.


def _cuts(first: str, last: str, through: str | None, fixed: int, alphabet: list[str]) -> list[str]:
    """Returns rising strings between `last` and `through`, given a page that ran from `first` to `last`.

    The keys to come may differ from `last` at any character, so there is a cut for each: half way through
    the letters and digits that could follow there. The first `fixed` characters are the same in all keys.
    """
    varying = next(at for at in range(len(last)) if first[at : at + 1] != last[at])
    cuts = []
    for position in range(varying, fixed - 1, -1):
        stem = last[:position]
        later = [
            stem + character
            for character in alphabet[bisect_right(alphabet, last[position]) :]
            if through is None or stem + character < through
        ]
        # Where one page already spans several characters, a cut must leave a few pages on each side.
        spanned = sum(first < stem + character <= last for character in alphabet)
        if len(later) > 4 * spanned:
            cuts.append(later[len(later) // 2])
    return cuts


def _is_sorted(keys: list[str]) -> bool:
    """Python orders text by code point, which is the order of its UTF-8 bytes, and so is the order of S3."""
    return all(earlier <= later for earlier, later in pairwise(keys))
