"""`oneshot` with workers that do no work, so that the driver sets the pace. It saves `arrivals.json`."""

import json
import time
from collections import Counter
from pathlib import Path

import psutil

from oneshot_dist.cli.main import app
from oneshot_dist.commands.tag import committer, scoring
from oneshot_dist.commands.tag.part_writer import Receipt


def tagger(resources, *_):
    return lambda block: block[:0]


def writer(resources, *_):
    def receipt(block, found, crashes):
        files, counts = len(block), Counter(scored=len(block))
        weight = int(block["size"].to_numpy().sum() >> 20)
        return Receipt(
            block["bucket"][0].as_py(), None, [], files, files, False, weight, counts, Counter(), []
        )

    return receipt


if __name__ == "__main__":
    scoring._TAGGER, scoring._WRITER = (f"tests.acceptance.stand_in:{name}" for name in ("tagger", "writer"))
    add, driver, arrivals = committer.Committer.add, psutil.Process(), []

    def recorded(self, receipt):
        if receipt:
            arrivals.append(
                (time.monotonic(), receipt.files, driver.memory_info().rss - driver.memory_info().shared)
            )
        add(self, receipt)

    committer.Committer.add = recorded
    try:
        app()
    finally:
        Path("arrivals.json").write_text(json.dumps(arrivals))
