import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import psutil
import pyarrow as pa
import pytest

from oneshot_dist.errors import BadSourceError, OutageError, WorkerBugError, WorkerLostError
from oneshot_dist.execution import executor as executor_module
from oneshot_dist.execution import ray_compat, tasks
from oneshot_dist.execution.executor import Crash, Executor, map_tasks
from oneshot_dist.execution.workers import actors, blame, faults
from tests.execution.stand_ins import block, fail_once, stage
from tests.support.servers import eventually

pytestmark = pytest.mark.usefixtures("child_processes")

FUSSY, RECEIPTS = stage("fussy"), stage("receipts")


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(faults, "PAUSES", (0, 0))


@pytest.fixture(params=["here", "ray"])
def executor(request):
    return Executor.choose(is_small=request.param == "here")


def results(outputs):
    return [output for output in outputs if output is not None]


def busy_workers(outputs, folder, count):
    """Waits until this many workers of a `held` stage have a block."""
    deadline = time.monotonic() + 90
    while len(files := list(folder.glob("*.pid"))) < count:
        assert next(outputs) is None and time.monotonic() < deadline
    return [psutil.Process(int(file.stem)) for file in files]


def test_only_the_rows_at_fault_are_blamed_and_passing_faults_are_retried(executor, tmp_path, capfd):
    blocks = [block("a", "poison", "b"), block("odd", "c"), block("heavy", "huge"), block(f"{tmp_path}/read")]
    finish = stage("receipts", tmp_path / "written")
    found = results(executor.map([FUSSY], blocks, finish=finish))
    read, poisoned, odd, heavy = sorted(found, key=lambda receipt: receipt.words)
    assert (read.block, read.tables, read.crashes) == (blocks[3], [blocks[3]], [])
    assert (poisoned.block, poisoned.words, poisoned.crashes) == (blocks[0], ["a", "b"], [Crash(1, None)])
    assert (heavy.words, heavy.crashes) == (["heavy"], [Crash(1, None)])
    assert odd.words == ["c"] and "ZeroDivisionError: odd" in odd.crashes[0].traceback
    output, log = capfd.readouterr()
    assert "A worker died" in log and "Trying again after: [Errno 5] a blip" in log
    assert not output and all(line.startswith(("A worker", "Trying again")) for line in log.splitlines())


def test_errors_that_stop_a_run_reach_the_caller(executor):
    with pytest.raises(OutageError, match=r"offline\. It did not pass"):
        results(executor.map([FUSSY], [block("a", "offline")]))
    with pytest.raises(WorkerBugError, match=r"(?s)in broken\n.*KeyError: 'no such layer'"):
        results(executor.map([stage("broken")], [block("a")], finish=RECEIPTS))


def test_a_run_stops_if_nothing_works_or_nothing_can_record_a_crash(monkeypatch):
    here = Executor.choose(is_small=True)
    monkeypatch.setattr(blame, "_FAILURES_TO_STOP", 3)
    with pytest.raises(BadSourceError, match=r"^damaged$"):
        results(here.map([FUSSY], [block("damaged")], finish=RECEIPTS))
    with pytest.raises(WorkerBugError, match=r"(?s)in work\n.*ZeroDivisionError: odd"):
        results(here.map([FUSSY], [block("a", "odd")]))
    with pytest.raises(WorkerBugError, match="ZeroDivisionError: odd"):
        results(here.map([FUSSY], [block("odd", "odd", "odd")], finish=RECEIPTS))
    with pytest.raises(WorkerLostError, match="keep dying"):
        results(here.map([stage("fatal")], [block("a")], finish=RECEIPTS))


def test_the_pool_grows_and_killing_every_worker_at_once_blames_nothing(executor, monkeypatch, tmp_path):
    monkeypatch.setattr(executor_module, "_FIRST_ACTORS", 1)
    monkeypatch.setattr(blame, "_FAILURES_TO_STOP", 1)
    blocks = [block(f"{number}a", f"{number}b") for number in range(9)]
    outputs = executor.map([stage("held", tmp_path)], blocks, finish=RECEIPTS, replicas=2)
    for worker in busy_workers(outputs, tmp_path, 2):
        worker.kill()
    (tmp_path / "go").touch()
    found = results(outputs)
    assert sorted(receipt.words for receipt in found) == [each["word"].to_pylist() for each in blocks]
    assert not any(receipt.crashes for receipt in found)


def test_blocks_pass_through_two_stages_unchanged_and_are_pulled_lazily(executor):
    labels = pa.array([[("id", "7")]], pa.map_(pa.string(), pa.string()))
    sent = pa.table({"faces": [[{"x": 1.5}]], "labels": labels}, metadata={"kept": "yes"})
    pulled = itertools.count()
    endless = (sent for _ in pulled)
    stages = [stage("signing", "first"), stage("signing", "second")]
    with closing(executor.map(stages, endless, finish=RECEIPTS, replicas=1)) as outputs:
        for receipt in itertools.islice(filter(None, outputs), 20):
            (table,) = receipt.tables
            assert receipt.block.equals(sent, check_metadata=True)
            assert table.select(sent.column_names).equals(sent, check_metadata=True)
            assert table["second"].to_pylist() == [receipt.process] != [os.getpid()]
    assert next(pulled) <= 20 + 6


def test_an_error_in_the_source_of_blocks_ends_busy_workers_at_once(executor, tmp_path):
    def blocks():
        yield block("a")
        eventually(lambda: list(tmp_path.glob("*.pid")))
        raise BadSourceError("no more")

    with pytest.raises(BadSourceError, match="no more"):
        results(executor.map([stage("held", tmp_path)], blocks(), finish=RECEIPTS, replicas=1))
    eventually(lambda: not psutil.pid_exists(int(next(tmp_path.glob("*.pid")).stem)))


def test_tasks_run_on_ray_while_actors_hold_every_core_and_closing_frees_those(monkeypatch, tmp_path, capfd):
    monkeypatch.setattr(tasks, "FEW_TASKS_EMBEDDED", 0)
    executor = Executor.choose(is_small=False)
    import ray

    with closing(executor.map([stage("held", tmp_path)], itertools.repeat(block("a")))) as outputs:
        workers = busy_workers(outputs, tmp_path, executor.replicas)
        with ThreadPoolExecutor(1) as background:
            markers = [f"{tmp_path}/{number}" for number in range(9)]
            assert background.submit(sorted, map_tasks(fail_once, markers, 9)).result() == markers
        with pytest.raises(ValueError, match="invalid literal"):
            list(map_tasks(int, ["one"], 1))
    assert not psutil.wait_procs(workers, 10)[1]
    eventually(lambda: ray.available_resources().get("CPU") == executor.replicas)
    assert set(capfd.readouterr().err.splitlines()) == {"Trying again after: [Errno 5] a blip"}


def test_a_task_that_keeps_killing_its_worker_stops_the_run(monkeypatch, capfd):
    monkeypatch.setattr(tasks, "FEW_TASKS_EMBEDDED", 0)
    monkeypatch.setattr(ray_compat, "_TASK_RETRIES", 1)
    with pytest.raises(WorkerLostError):
        list(map_tasks(os._exit, [1], 1))
    assert capfd.readouterr() == ("", "")


def test_a_job_that_waits_for_another_jobs_cores_can_still_be_closed(capfd):
    cores = Executor.choose(is_small=False).replicas
    import ray

    other_job = ray.util.placement_group([{"CPU": cores}])
    try:
        assert other_job.wait(30)
        with closing(Executor.choose(is_small=False).map([FUSSY], [block("a")])) as outputs:
            assert list(itertools.islice(outputs, 2)) == [None, None]
    finally:
        ray.util.remove_placement_group(other_job)
    eventually(lambda: ray.available_resources().get("CPU") == cores)
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize("count", [1, 9])
def test_tasks_on_this_machine_are_lazy_and_retried(count, tmp_path):
    numbers = itertools.count()
    with closing(map_tasks(fail_once, (tmp_path / str(number) for number in numbers), count)) as done:
        assert next(done).exists()
    assert next(numbers) <= 2 * os.process_cpu_count() + 1


def test_ctrl_c_spares_a_child_that_is_still_starting(request, capfd):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
    request.addfinalizer(partial(signal.signal, signal.SIGINT, before))
    outputs = Executor.choose(is_small=True).map([FUSSY], [block("a")], finish=RECEIPTS)
    with ThreadPoolExecutor(1) as background:
        found = background.submit(results, outputs)
        while not found.done():
            for child in multiprocessing.active_children():
                with suppress(ProcessLookupError, ValueError):
                    os.kill(child.pid, signal.SIGINT)
            time.sleep(0.005)
    assert found.result()[0].words == ["a"] and not capfd.readouterr().err


def test_a_small_job_imports_no_ray_and_its_children_end_with_a_killed_driver(tmp_path):
    script = f"""
import os, pathlib, sys
from oneshot_dist.execution.executor import Executor
from tests.execution.stand_ins import block, stage
folder = pathlib.Path({str(tmp_path)!r})
for _ in Executor.choose(True).map([stage("held", folder)], [block("a")], finish=stage("receipts")):
    if list(folder.glob("*.pid")):
        os._exit(len({{"ray", "torch"}} & set(sys.modules)))
"""
    # This returns only once the child, which shares the pipes, has gone too.
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, timeout=60)


def test_workers_that_die_before_they_run_our_code_stop_the_run(monkeypatch):
    class Stillborn(actors.StageActor):
        def __init__(self, *_):
            os._exit(1)

    monkeypatch.setattr(actors, "StageActor", Stillborn)
    monkeypatch.setattr(actors, "_RESTART_CHECK_SECONDS", 1)
    monkeypatch.setattr(actors, "_RESTARTS_TO_STOP", 2)
    with pytest.raises(WorkerLostError, match="as they start"):
        list(Executor.choose(is_small=False).map([FUSSY], [block("a")]))
