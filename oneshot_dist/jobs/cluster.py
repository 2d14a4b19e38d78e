"""Submits and follows jobs on a Ray cluster, from a machine that needs neither torch nor the data."""

import base64
import json
import logging
import os
import secrets
import sys
import time
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests

import oneshot_dist
from oneshot_dist.errors import OneShotError, PartlyFailedError
from oneshot_dist.files.retries import PassingFaultError, with_retries
from oneshot_dist.jobs.paths import local_paths
from oneshot_dist.messages import notice
from oneshot_dist.spec import JobSpec

_POLL_SECONDS = 0.5, 15
_PATIENCE_SECONDS = 600  # for a head that stops answering while a job is followed


class Cluster:
    def __init__(self, address: str) -> None:
        self.address, token = _checked_address(address), _token()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._greet(headers)
        # The client would prefer these to its argument.
        for overriding in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
            os.environ.pop(overriding, None)
        from ray.job_submission import JobSubmissionClient

        logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.WARNING)
        self._client = JobSubmissionClient(self.address, headers=headers)

    def submit(self, spec: JobSpec) -> str:
        """Sends this package's code with the job, so the cluster needs only the dependencies."""
        for name, path in local_paths(spec):
            if not os.path.isabs(path):
                raise OneShotError(
                    f"{name} is {path}, which is on this machine, and the cluster cannot see it. "
                    "Give an s3:// URL, or an absolute path that the cluster's nodes share"
                )
        job = f"oneshot-{spec.job}-{secrets.token_hex(5)}"
        packed = base64.urlsafe_b64encode(spec.model_dump_json().encode()).decode()
        code = {"py_modules": [str(Path(oneshot_dist.__file__).parent)], "excludes": ["__pycache__"]}
        try:
            entrypoint = f"python -m oneshot_dist.jobs.entry {job} {packed}"
            return self._client.submit_job(entrypoint=entrypoint, submission_id=job, runtime_env=code)
        except RuntimeError as error:
            raise OneShotError(f"{self.address}: did not take the job: {error}") from None

    def jobs(self) -> list[dict[str, Any]]:
        ours = (job for job in self._client.list_jobs() if "oneshot" in job.entrypoint and job.submission_id)
        return [_described(job) for job in sorted(ours, key=lambda job: job.start_time or 0)]

    def status(self, job: str) -> dict[str, Any]:
        details = self._details(job)
        return _described(details) | {
            "message": (details.message or "").partition(", last available logs")[0]
        }

    def logs(self, job: str) -> str:
        self._details(job)
        return self._client.get_job_logs(job)

    def stop(self, job: str) -> dict[str, Any]:
        self._details(job)
        self._client.stop_job(job)
        while not self._details(job).status.is_terminal():
            time.sleep(_POLL_SECONDS[0])
        return self.status(job)

    def follow(self, job: str) -> dict[str, Any]:
        """Copies a job's log to stderr until it ends. Returns its summary, or raises with its exit code."""
        shown, began, summary = 0, time.monotonic(), None
        while True:
            details, log = with_retries(partial(self._poll, job), self.address, _PATIENCE_SECONDS)
            ended = details.status.is_terminal()
            whole = len(log) if ended else log.rfind("\n") + 1
            for line in log[shown:whole].splitlines():
                if line.startswith(f"{job} summary "):
                    summary = json.loads(line.split(" ", 2)[2])
                else:
                    print(line, file=sys.stderr)
            shown = whole
            if ended:
                break
            time.sleep(min(_POLL_SECONDS[0] + (time.monotonic() - began) / 100, _POLL_SECONDS[1]))
        if details.status != "SUCCEEDED":
            code = details.driver_exit_code or 1
            raise PartlyFailedError(
                f"{job} {details.status.lower()}: {self.status(job)['message']}",
                summary,
                code % 256 if code > 0 else 128 - code,
            )
        return summary or self.status(job)

    def _poll(self, job: str) -> tuple[Any, str]:
        """Asks for the details first, so that a log which is read after the job's end is whole."""
        try:
            return self._details(job), self._client.get_job_logs(job)
        except requests.RequestException as error:
            raise PassingFaultError(f"no longer answers ({error}), and {job} may still run") from None

    def _details(self, job: str) -> Any:
        try:
            return self._client.get_job_info(job)
        except RuntimeError as error:
            cause = f"has no job {job}" if "code 404" in str(error) else str(error)
            raise OneShotError(f"{self.address}: {cause}") from None

    def _greet(self, headers: dict[str, str]) -> None:
        """Checks the address, token and version, which Ray's client reports as a bare RuntimeError."""
        try:
            reply = requests.get(f"{self.address}/api/version", headers=headers, timeout=15)
        except requests.RequestException as error:
            hint = "Is the head running, and is its dashboard port (8265) forwarded here?"
            raise OneShotError(
                f"{self.address}: cannot be reached ({type(error).__name__}). {hint}"
            ) from None
        if reply.status_code in (401, 403):
            cause = "refuses this token" if headers else "needs a token"
            raise OneShotError(
                f"{self.address}: {cause}. RAY_AUTH_TOKEN must be the cluster's own, if it has one"
            )
        try:
            their_version = reply.json()["ray_version"]
        except ValueError, KeyError, TypeError:
            raise OneShotError(f"{self.address}: answers, but is not a Ray dashboard") from None
        if their_version.split(".")[:2] != version("ray").split(".")[:2]:
            raise OneShotError(
                f"{self.address}: runs Ray {their_version}, and this oneshot-dist needs {version('ray')}"
            )


def run_on(address: str, spec: JobSpec, detach: bool = False) -> dict[str, Any]:
    cluster = Cluster(address)
    job = cluster.submit(spec)
    notice(f"Submitted {job}. It runs on if you press Ctrl-C; `oneshot jobs stop {job}` ends it.")
    return {"job": job} if detach else cluster.follow(job)


def _checked_address(address: str) -> str:
    if "@" in address:
        raise OneShotError("--address must hold no password; put the cluster's token in RAY_AUTH_TOKEN")
    parts = urlsplit(address if "://" in address else f"http://{address}")
    if parts.scheme not in ("http", "https") or not parts.netloc:
        raise OneShotError(
            f"--address {address}: expected the head's dashboard, such as http://127.0.0.1:8265"
        )
    return parts.geturl().rstrip("/")


def _token() -> str:
    """Reads the token from the places where Ray itself looks."""
    file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray/auth_token")
    token = (os.environ.get("RAY_AUTH_TOKEN") or (file.read_text() if file.exists() else "")).strip()
    if not (token.isascii() and token.isprintable()):  # An HTTP library would quote it in an error.
        raise OneShotError("the Ray token must be one line of plain text")
    return token


def _described(details: Any) -> dict[str, Any]:
    def moment(milliseconds: int | None) -> str | None:
        return (
            datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="seconds")
            if milliseconds
            else None
        )

    return {
        "job": details.submission_id,
        "status": details.status.lower(),
        "started": moment(details.start_time),
        "ended": moment(details.end_time),
        "exit_code": details.driver_exit_code,
    }
