"""Messages for the user. They go to stderr, so that stdout holds only a command's result."""

from rich.console import Console

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def notice(message: str) -> None:
    console.print(message)
