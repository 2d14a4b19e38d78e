"""Parses the deadline by which a run must stop."""

import re
from datetime import datetime, time, timedelta

from oneshot_dist.errors import OneShotError

_UNITS = {"h": 3600, "m": 60, "s": 1}


def seconds_until(deadline: str, now: datetime) -> float:
    """Returns the seconds left, given a duration (`5h30m`), a time of day (`06:00`) or an ISO timestamp."""
    text = deadline.strip()
    if re.fullmatch(r"(\d+(\.\d+)? ?[hms] ?)+", text.lower()):
        parts = re.findall(r"([\d.]+) ?(\w)", text.lower())
        return sum(float(number) * _UNITS[unit] for number, unit in parts)
    try:
        if clock := re.fullmatch(r"(\d?\d):(\d\d)", text):
            end = datetime.combine(now.date(), time(int(clock[1]), int(clock[2])))
            end += timedelta(days=end <= now)
        else:
            end = datetime.fromisoformat(text if "-" in text else "")
    except ValueError:
        raise OneShotError(
            f"deadline {deadline!r}: expected such as 90m, 5h30m, 06:00 or 2030-01-31T06:00Z"
        ) from None
    return end.timestamp() - now.timestamp()
