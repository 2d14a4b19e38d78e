"""A laptop with no torch and none of the data, submitting to two nodes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import yaml

import oneshot_dist
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.jobs import cluster as module
from tests.support.commands import command_line, exported, oneshot, refused, sets
from tests.support.fixtures import upload
from tests.support.monitoring import assert_dashboard_has_data, monitoring
from tests.support.patterns import SIZE
from tests.support.servers import eventually, free_port

SECRETS = os.environ["RAY_AUTH_TOKEN"], os.environ["AWS_SECRET_ACCESS_KEY"]


@pytest.fixture(scope="module")
def cluster(minio, tmp_path_factory):
    port, home = free_port(), tmp_path_factory.mktemp("cluster")
    command = [
        sys.executable,
        Path(__file__).parents[1] / "support/two_nodes.py",
        str(port),
        str(free_port()),
    ]
    with psutil.Popen(command, cwd=home, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as nodes:
        assert "ready\n" in nodes.stdout
        yield SimpleNamespace(address=f"http://127.0.0.1:{port}", nodes=nodes)


@pytest.fixture(scope="module")
def laptop(cluster, tmp_path_factory):
    """Its copy of the package says so when it runs, and it can import nothing heavy."""
    home = tmp_path_factory.mktemp("laptop")
    package = shutil.copytree(Path(oneshot_dist.__file__).parent, home / "oneshot_dist")
    with (package / "jobs/run.py").open("a") as source:
        source.write("\nnotice('the code of the laptop')\n")
    for name in ("torch", "deepspeed", "cv2", "s3fs", "onnxruntime"):
        (home / f"{name}.py").write_text("raise ImportError")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}

    def run(*arguments, code=0):
        command = command_line(*arguments, "--address", cluster.address, "--json")
        done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
        assert done.returncode == code and not any(each in done.stderr for each in SECRETS), done.stderr
        return json.loads(done.stdout or "null"), done.stderr

    return run


def test_each_way_to_go_wrong_has_its_own_message(cluster, monkeypatch):
    export = "export", "s3://a/results", "--out", "s3://a/tags.csv", "--address"
    assert "cannot be reached" in refused(*export, f"127.0.0.1:{free_port()}")
    assert "not a Ray dashboard" in refused(*export, f"{cluster.address}/elsewhere")
    assert "unknown setting sincee" in refused(*export, f"127.0.0.1:{free_port()}", *sets(sincee=1))
    assert "out is tags.csv, which is on this machine" in refused(
        *export, cluster.address, *sets(out="tags.csv")
    )
    assert "has no job nothing" in refused("jobs", "logs", "nothing", "--address", cluster.address)
    for command in (
        (*export, "http://me:hunter2@127.0.0.1"),
        (*export, cluster.address, *sets(out="s3://key:hunter2@a/b")),
    ):
        assert "no password" in (message := refused(*command)) and "hunter2" not in message
    monkeypatch.setattr(module, "version", lambda _: "2.99.0")
    assert "needs 2.99.0" in refused(*export, cluster.address)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "wrong")
    assert "refuses this token" in refused(*export, cluster.address)


def test_a_job_runs_the_laptops_code_and_its_exit_code_comes_back(laptop, cluster, gallery, bucket, tmp_path):
    upload(gallery.model, bucket / "model"), upload(gallery.root / "photos/person 05", bucket / "photos")
    summary, log = laptop("tag", bucket / "model", bucket / "photos", "--out", bucket / "results")
    assert summary["named"] == 6 and log.count("the code of the laptop") == 2
    assert [row["person"] for row in exported(bucket / "results", tmp_path)] == ["person 05"] * 6

    job = laptop("export", "/not/on/the/cluster", "--out", bucket / "tags.csv", "--detach")[0]["job"]
    assert "2 of the cluster's 2 nodes cannot see" in laptop("jobs", "logs", job, "--follow", code=1)[1]
    listed = oneshot("jobs", "list", "--address", cluster.address)["jobs"]
    assert [(each["status"], each["exit_code"]) for each in listed] == [("succeeded", 0), ("failed", 1)]
    assert not any(each in str(module.Cluster(cluster.address)._client.list_jobs()) for each in SECRETS)


@pytest.mark.acceptance
def test_the_doctor_sums_across_the_nodes(laptop, bucket):
    checks, _ = laptop("doctor", bucket / "new", "s3://no-such-bucket", code=1)
    assert (checks["cluster"], checks["collective"]) == (
        "2 nodes, 2 cores, 0 GPUs",
        "2 workers summed rightly over gloo",
    )
    assert "a second writer is refused" in checks[f"{bucket}/new"]
    assert [name for name, line in checks.items() if line.startswith("FAILED")] == ["s3://no-such-bucket"]


@pytest.mark.acceptance
def test_a_chain_survives_an_actor_and_a_node_and_prometheus_counts_its_rows(
    laptop, cluster, gallery, bucket, tmp_path
):
    upload(gallery.root / "photos", bucket / "photos")
    for copy in range(12):
        upload(gallery.root / "photos", bucket / f"archive/{copy}")
    small = {
        "network": {"architecture": "resnet18", "width": 8},
        "phase_one": {"steps": 150, "batch_size": 32},
    }
    with monitoring(tmp_path) as prometheus:
        watched = {"metrics": {"pushgateway": prometheus.gateway}}
        steps = [
            {
                "job": "ingest",
                "source": f"{bucket}/photos",
                "out": f"{bucket}/shards",
                "detector": "none",
                "size": SIZE,
            },
            {
                "job": "train",
                "shards": f"{bucket}/shards",
                "out": f"{bucket}/model",
                "workers": 2,
                **small,
                **watched,
            },
            {
                "job": "tag",
                "model": f"{bucket}/model",
                "corpus": f"{bucket}/archive",
                "out": f"{bucket}/results",
                **watched,
            },
        ]
        (tmp_path / "chain.yaml").write_text(yaml.safe_dump({"job": "chain", "steps": steps}))
        settings = ["--set=2.checkpoint.steps=25", "--set=2.threshold.value=0.8", "--set=3.commit_seconds=0"]

        def processes(title):
            return [each for each in cluster.nodes.children(recursive=True) if title in each.name()]

        stopped = laptop("run", tmp_path / "chain.yaml", *settings, "--detach")[0]["job"]
        eventually(lambda: (bucket / "shards/shards.json").is_file(), 120)
        assert laptop("jobs", "stop", stopped)[0]["status"] == "stopped"
        job = laptop("run", tmp_path / "chain.yaml", *settings, "--detach")[0]["job"]

        eventually(lambda: list((bucket / "model/checkpoints/phase_one/commits").files()), 300)
        assert len({each.ppid() for each in processes("ray::RayTrainW")}) == 2  # a raylet each
        print(file=cluster.nodes.stdin, flush=True)
        eventually(lambda: len(Results.latest(bucket / "results").read(0)), 300)
        for actor in processes("ray::MapWorker"):
            actor.kill()
        summary, log = laptop("jobs", "logs", job, "--follow")
        assert summary["2 train"]["phase_one"]["resumed_at_step"] >= 25 and "A worker died" in log

        rows = exported(bucket / "results", tmp_path)
        eventually(lambda: prometheus.query("oneshot_tag_succeeded") == [1])
        counts = "sum(oneshot_tag_files_total)", "oneshot_tag_faces_total", "oneshot_tag_named_faces_total"
        named = sum(bool(row["person"]) for row in rows)
        assert list(map(prometheus.query, counts)) == [[len(rows)], [len(rows)], [named]] and named > 0
        assert len(rows) == 12 * 141
        assert prometheus.query('oneshot_train_samples_total{stage="phase_one"}')[0] <= 150 * 32
        assert_dashboard_has_data(prometheus.query)
    stored = (
        Location(file.url).read()
        for folder in ("shards", "model", "results")
        for file in (bucket / folder).files()
    )
    assert not any(secret.encode() in content for content in stored for secret in SECRETS)
