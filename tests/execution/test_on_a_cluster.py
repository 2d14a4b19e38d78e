import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.servers import eventually, free_port

pytestmark = pytest.mark.acceptance
ROOT = Path(__file__).parents[2]


def test_a_backlog_asks_for_nodes_and_a_lost_node_of_eight_workers_blames_nothing(tmp_path):
    from ray.job_submission import JobSubmissionClient

    port = free_port()
    command = [sys.executable, ROOT / "tests/support/two_nodes.py", str(port), str(free_port())]
    with psutil.Popen(
        command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as nodes:
        assert "ready\n" in nodes.stdout
        client = JobSubmissionClient(f"http://127.0.0.1:{port}")

        def submit(drill):
            entrypoint = f"{sys.executable} -m tests.execution.drills {drill} {tmp_path}"
            return client.submit_job(
                entrypoint=entrypoint, runtime_env={"env_vars": {"PYTHONPATH": str(ROOT)}}
            )

        def log_of_success(job):
            with suppress(TimeoutError):
                eventually(lambda: client.get_job_status(job).is_terminal(), 180)
            assert client.get_job_status(job) == "SUCCEEDED", client.get_job_logs(job)
            return client.get_job_logs(job)

        log_of_success(submit("ask_for_nodes"))

        job = submit("lose_a_node")
        eventually(lambda: len(list(tmp_path.glob("*.pid"))) == 16, 180)
        print(file=nodes.stdin, flush=True)
        eventually(lambda: sum(psutil.pid_exists(int(file.stem)) for file in tmp_path.glob("*.pid")) <= 8)
        (tmp_path / "go").touch()
        assert "A worker died" in log_of_success(job)
