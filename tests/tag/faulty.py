"""`oneshot` with workers that are slow, and that some file names make fail."""

import os
import signal
import time

import torch

from oneshot_dist.cli.main import app
from oneshot_dist.commands.tag import queue, scoring, tagger

NAME = "tests.tag.faulty:Tagger"


class Tagger(tagger.Tagger):
    def __call__(self, work):
        paths = " ".join(work["path"].to_pylist())
        if "poison" in paths:
            os.kill(os.getpid(), signal.SIGSEGV)
        if "heavy" in paths and len(work) > 1:
            raise torch.OutOfMemoryError("CUDA out of memory")
        time.sleep(float(os.environ.get("SECONDS_A_FILE", 0)) * len(work))
        return super().__call__(work)


if __name__ == "__main__":
    scoring._TAGGER, queue._FIRST_BLOCK["cpu"] = NAME, 4
    scoring._FEW_FILES = 0  # so that its workers are Ray's
    app()
