"""A job's Prometheus metrics: a text file when it ends, and a port while it runs if asked."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from prometheus_client import (
    CollectorRegistry,
    Gauge,
    disable_created_metrics,
    generate_latest,
    start_http_server,
)

from oneshot_dist.progress import notice
from oneshot_dist.spec import MetricsSpec
from oneshot_dist.storage import Location


@contextmanager
def published(job: str, out: Location, spec: MetricsSpec) -> Iterator[CollectorRegistry]:
    """The registry for one run. A fault in publishing is reported, and never fails the job."""
    disable_created_metrics()
    file = Location.of(spec.file) if spec.file else out / "metrics.prom"
    registry, started, succeeded = CollectorRegistry(), time.time(), False
    with ExitStack() as cleanup:
        if spec.port:
            with only_reported(f"serve metrics on {spec.host}:{spec.port}"):
                server, _ = start_http_server(spec.port, spec.host, registry)
                cleanup.callback(server.server_close)
                cleanup.callback(server.shutdown)
        try:
            yield registry
            succeeded = True
        finally:
            for name, meaning, value in (
                ("succeeded", "1 if the run finished, 0 if it stopped on an error", succeeded),
                ("duration_seconds", "How long the run took", time.time() - started),
                ("end_timestamp_seconds", "When the run ended", time.time()),
            ):
                Gauge(f"oneshot_{job}_{name}", meaning, registry=registry).set(value)
            with only_reported(f"write metrics to {file}"):
                file.write(generate_latest(registry))


@contextmanager
def only_reported(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        notice(f"warning: could not {action}: {error}")
