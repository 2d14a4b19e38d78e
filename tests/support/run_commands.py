"""Runs several commands in one process, so that they share one start of Ray.

The first argument is a JSON file with each command's arguments by name, which is replaced by their summaries.
"""

import json
import sys
from pathlib import Path

from oneshot_dist.api import FaceModel
from tests.support.commands import oneshot


def summary_of(arguments):
    if arguments[0] != "identify":
        return oneshot(*arguments)
    _, model, photo, device = arguments
    return [face._asdict() for face in FaceModel(model, device=device).identify(photo)]


if __name__ == "__main__":
    file = Path(sys.argv[1])
    commands = json.loads(file.read_text())
    file.write_text(json.dumps({name: summary_of(arguments) for name, arguments in commands.items()}))
