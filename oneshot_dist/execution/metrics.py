"""Publishes a job's Prometheus metrics: to a file when it ends, and to a port or Pushgateway if asked."""

import hashlib
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from prometheus_client import (
    CollectorRegistry,
    Gauge,
    disable_created_metrics,
    generate_latest,
    pushadd_to_gateway,
    start_http_server,
)
from prometheus_client.parser import text_string_to_metric_families

from oneshot_dist.files.storage import Location
from oneshot_dist.messages import notice
from oneshot_dist.spec.base import MetricsSpec

_PUSH_SECONDS = 15
_PUSH_PATIENCE_SECONDS = 5


@contextmanager
def published(job: str, out: Location, spec: MetricsSpec) -> Iterator[CollectorRegistry]:
    """Yields the registry for one run. A fault in publishing is reported, and never fails the job."""
    disable_created_metrics()
    file = Location.of(spec.file) if spec.file else out / "metrics.prom"
    registry, started, succeeded = CollectorRegistry(), time.time(), False

    def gauge(name: str, meaning: str) -> Gauge:
        return Gauge(f"oneshot_{job}_{name}", meaning, registry=registry)

    (running := gauge("running", "1 until the run ends; it stays 1 if the run is killed")).set(1)
    with ExitStack() as outlets:
        if spec.port:
            with only_reported(f"serve metrics on {spec.host}:{spec.port}"):
                server, _ = start_http_server(spec.port, spec.host, registry)
                outlets.callback(server.server_close)
                outlets.callback(server.shutdown)
        if spec.pushgateway:
            instance = spec.instance or hashlib.sha256(out.url.encode()).hexdigest()[:8]
            outlets.enter_context(_pushing(spec.pushgateway, f"oneshot_{job}", instance, registry))
        try:
            yield registry
            succeeded = True
        finally:
            running.set(0)
            gauge("succeeded", "1 if the run finished, 0 if it stopped on an error").set(succeeded)
            gauge("duration_seconds", "How long the run took").set(time.time() - started)
            gauge("end_timestamp_seconds", "When the run ended").set(time.time())
            if success := time.time() if succeeded else _last_success(file, job):
                gauge("last_success_timestamp_seconds", "When a run last succeeded").set(success)
            with only_reported(f"write metrics to {file}"):
                file.write(generate_latest(registry))


@contextmanager
def only_reported(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        notice(f"warning: could not {action}: {error}")


@contextmanager
def _pushing(gateway: str, job: str, instance: str, registry: CollectorRegistry) -> Iterator[None]:
    """Each push replaces only the metrics that it holds, so the last success outlives a failure."""
    stop, warned = threading.Event(), threading.Event()

    def push() -> None:
        try:
            pushadd_to_gateway(gateway, job, registry, {"instance": instance}, _PUSH_PATIENCE_SECONDS)
        except Exception as error:
            if not warned.is_set():
                notice(f"warning: could not push metrics to {gateway}: {error}")
            warned.set()

    def keep_pushing() -> None:
        push()
        while not stop.wait(_PUSH_SECONDS):
            push()

    (thread := threading.Thread(target=keep_pushing, daemon=True)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        push()


def _last_success(file: Location, job: str) -> float | None:
    with only_reported(f"read earlier metrics from {file}"):
        for family in text_string_to_metric_families(file.read().decode() if file.is_file() else ""):
            if family.name == f"oneshot_{job}_last_success_timestamp_seconds":
                return family.samples[0].value
    return None
