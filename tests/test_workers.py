import errno
import os
import signal
import time
from contextlib import closing
from functools import partial

import pyarrow as pa
import pytest
from oneshot_dist.execution.workers.lanes import ChildLane
from oneshot_dist.execution.workers.pool import Crashed, Pool, map_rows

from oneshot_dist.errors import OneShotError, WorkerBugError
from oneshot_dist.execution.cluster import cluster_resources
from oneshot_dist.execution.workers import Stage, WorkerResources, pool, split_rows

FAULTS = {"odd": ZeroDivisionError, "huge": MemoryError, "offline": partial(OSError, errno.ESTALE)}


def fussy(resources):
    def work(table):
        for word in set(table["word"].to_pylist()) & set(FAULTS):
            raise FAULTS[word](word)
        return table

    return work


def outcomes(has, *words):
    found = Pool([Stage(f"{__name__}:fussy", ())], has).map([pa.table({"word": words})], split_rows)
    tables = [
        (each.work, "crashed") if isinstance(each, Crashed) else (each, "done")
        for each in filter(None, found)
    ]
    return sorted((word, state) for table, state in tables for word in table["word"].to_pylist())


@pytest.mark.parametrize("on_ray", [True, False])
def test_input_that_always_fails_is_set_apart_but_a_lasting_outage_stops_the_run(on_ray, monkeypatch):
    has = cluster_resources("cpu") if on_ray else None
    monkeypatch.setattr(pool, "PAUSES", (0, 0))
    assert outcomes(has, "a", "odd") == [("a", "done"), ("odd", "crashed")]
    assert outcomes(has, "a", "huge") == [("a", "done"), ("huge", "crashed")]
    with pytest.raises(OneShotError, match=r"offline\. It did not pass"):
        outcomes(has, "a", "offline")


def broken(resources):
    raise KeyError("no such layer")


def test_a_bug_is_reported_with_its_traceback_and_not_as_lack_of_memory(monkeypatch):
    monkeypatch.setattr(pool, "_DEATHS_TO_STOP", 3)
    work = pa.table({"word": ["odd"]})
    with pytest.raises(WorkerBugError, match=r"(?s)in work\n.*ZeroDivisionError: odd"):
        list(map_rows([Stage(f"{__name__}:fussy", ())], work, "cpu"))
    with pytest.raises(WorkerBugError, match="ZeroDivisionError: odd"):
        outcomes(None, "odd", "odd", "odd")
    with pytest.raises(WorkerBugError, match="KeyError: 'no such layer'"):
        list(Pool([Stage(f"{__name__}:broken", ())], None).map([work], split_rows))


def test_ctrl_c_spares_a_child_that_is_still_starting(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
    request.addfinalizer(partial(signal.signal, signal.SIGINT, before))
    work = pa.table({"number": [1]})  # now, since a first table takes as long as the child does
    with closing(ChildLane([], WorkerResources("cpu", 1))) as lane:
        sent = lane.send(work)
        while not sent.done():
            os.kill(lane._process.pid, signal.SIGINT)
            time.sleep(0.005)
        assert lane.outcome(sent)["number"].to_pylist() == [1]
