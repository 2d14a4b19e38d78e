"""The small actor through which a request that Ray retries learns that it killed its worker."""

from typing import Any

type Key = tuple[int, int]  # These are the numbers of a stage and of a request.


class Ledger:
    """Holds, for each request in progress, the failure to report if its worker dies now."""

    def __init__(self) -> None:
        self._failures: dict[Key, Any] = {}
        self._notices: list[str] = []

    def begin(self, key: Key, failure: Any, previous: Key | None) -> Any:
        """Returns what an earlier try left behind, if any did. The worker has answered `previous`."""
        if previous:
            self._failures.pop(previous, None)
        earlier = self._failures.get(key)
        self._failures[key] = earlier or failure
        return earlier

    def update(self, key: Key, failure: Any) -> None:
        self._failures[key] = failure

    def say(self, message: str) -> None:
        self._notices.append(message)

    def take_notices(self) -> list[str]:
        notices, self._notices = self._notices, []
        return notices
