import os
import pickle
from pathlib import Path

import hypothesis
import pytest
import torch

from oneshot_dist.execution import executor
from oneshot_dist.execution.ray_compat import keep_ray_local
from oneshot_dist.execution.workers.local import ProcessWorkers, ThreadWorkers
from tests.support.servers import free_port, missing

keep_ray_local()
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "oneshot-test",
    "AWS_SECRET_ACCESS_KEY": "oneshot-test-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


# Set now, since Ray's workers inherit it; MinIO starts there when a test needs it.
os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{free_port()}"

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None
)
hypothesis.settings.load_profile("seeded")

pytest_plugins = ["tests.support.fixtures"]


@pytest.fixture(scope="session", autouse=True)
def workers_in_this_process():
    """Spares each small `tag` the seconds that its child processes would take to import torch."""

    def on_a_thread(pipeline, _replicas):
        # The worker gets a copy, so that nothing which it changes in memory can reach the driver.
        return ThreadWorkers(pickle.loads(pickle.dumps(pipeline)), 1)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(executor, "ProcessWorkers", on_a_thread)
        yield


@pytest.fixture
def child_processes(monkeypatch):
    """Gives a test the child processes that a small job really uses."""
    monkeypatch.setattr(executor, "ProcessWorkers", ProcessWorkers)


@pytest.fixture(scope="session")
def assets():
    folder = os.environ.get("ONESHOT_TEST_ASSETS")
    if not folder:
        missing("needs real faces and models: set ONESHOT_TEST_ASSETS (see docs/contributing.md)")
    return Path(folder).resolve()
