import json
import socket
import subprocess

import pytest
from prometheus_client import Counter
from prometheus_client.parser import text_string_to_metric_families

from oneshot_dist.metrics import published
from oneshot_dist.spec import MetricsSpec
from oneshot_dist.storage import Location
from tests.support.commands import oneshot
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


def test_promtool_accepts_what_train_and_tag_write(gallery, tmp_path):
    promtool = program("promtool")
    oneshot("tag", gallery.model, gallery.root / "photos/person 05", "--out", tmp_path)
    for folder in (gallery.model, tmp_path):
        subprocess.run(
            [promtool, "check", "metrics"], input=(folder / "metrics.prom").read_bytes(), check=True
        )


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
