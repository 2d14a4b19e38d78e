import json
import socket
import subprocess

import pytest
from prometheus_client import Counter
from prometheus_client.parser import text_string_to_metric_families

from oneshot_dist.commands.train.distributed.monitor import monitored
from oneshot_dist.commands.train.plan import Report
from oneshot_dist.execution.metrics import published
from oneshot_dist.files.storage import Location
from oneshot_dist.spec.base import MetricsSpec
from tests.support.commands import oneshot, refused, sets
from tests.support.monitoring import assert_dashboard_has_data, monitoring
from tests.support.servers import eventually, fetch, free_port, program, serving


def samples(file):
    families = text_string_to_metric_families(file.read_text())
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_prometheus_scrapes_a_running_job(tmp_path):
    job_port, address = free_port(), f"127.0.0.1:{free_port()}"
    job = {"job_name": "tag", "static_configs": [{"targets": [f"127.0.0.1:{job_port}"]}]}
    (tmp_path / "config.yml").write_text(
        json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
    )
    flags = (
        f"--config.file={tmp_path}/config.yml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address={address}",
    )
    with (
        serving([program("prometheus"), *flags], f"http://{address}/-/ready"),
        published("tag", Location.of(tmp_path), MetricsSpec(port=job_port)) as registry,
    ):
        Counter("oneshot_tag_faces", "Faces", registry=registry).inc(7)
        query = f"http://{address}/api/v1/query?query=oneshot_tag_faces_total"
        assert eventually(lambda: json.loads(fetch(query))["data"]["result"])[0]["value"][1] == "7"


def test_pushed_runs_fill_the_dashboard_and_a_failure_keeps_the_last_success(gallery, tmp_path):
    with monitoring(tmp_path) as prometheus:
        pushed = sets(metrics__pushgateway=prometheus.gateway)
        oneshot("train", *gallery.training, "--out", tmp_path / "model", *pushed)
        tag = "--out", tmp_path / "results", *pushed
        oneshot("tag", tmp_path / "model", gallery.root / "photos/person 05", *tag)
        assert_dashboard_has_data(prometheus.query)
        for file in tmp_path.glob("*/metrics.prom"):
            subprocess.run([program("promtool"), "check", "metrics"], input=file.read_bytes(), check=True)
        assert prometheus.query('oneshot_tag_files_total{status="ok",job="oneshot_tag"}') == [6]
        success = samples(tmp_path / "results/metrics.prom")["oneshot_tag_last_success_timestamp_seconds",]

        refused("tag", tmp_path / "model", tmp_path / "nowhere", *tag)
        eventually(lambda: prometheus.query("oneshot_tag_succeeded") == [0])
        assert prometheus.query("oneshot_tag_last_success_timestamp_seconds") == [success]
        assert (
            samples(tmp_path / "results/metrics.prom")["oneshot_tag_last_success_timestamp_seconds",]
            == success
        )
    assert oneshot("tag", tmp_path / "model", gallery.root / "photos/person 05", *tag)["unchanged"] == 6


def test_repeated_steps_are_counted_once(tmp_path):
    with monitored(Location.of(tmp_path), MetricsSpec(), "run") as monitor:
        for done, advance in ((10, 10), (20, 10), (15, 5), (25, 10)):  # restarted from step 10
            monitor.record(Report("phase_one", done, 25, advance, 4 * advance, 1, 0, {}))
    assert samples(tmp_path / "metrics.prom")["oneshot_train_samples_total", "phase_one"] == 100


def test_training_metrics_count_what_was_done(gallery):
    found = samples(gallery.model / "metrics.prom")
    assert found["oneshot_train_samples_total", "phase_two"] == 40 * 256
    assert found["oneshot_train_weight_norm", "low_shot"] == gallery.trained["weight_norms"]["low_shot"]
    assert found["oneshot_train_succeeded",] == 1


def test_a_failed_job_says_so_and_a_taken_port_fails_nothing(tmp_path, capsys):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(ZeroDivisionError),
        published("tag", Location.of(tmp_path), MetricsSpec(port=taken.getsockname()[1])),
    ):
        raise ZeroDivisionError
    assert samples(tmp_path / "metrics.prom")["oneshot_tag_succeeded",] == 0
    assert "could not serve metrics" in capsys.readouterr().err
