"""As users install it: outside the checkout, and with nothing leaving the machine."""

import ipaddress
import json
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.commands import show
from tests.support.servers import program

pytestmark = [pytest.mark.acceptance, pytest.mark.timeout(3600)]

PROJECT = Path(__file__).parents[2]


def environment_with(source, folder, borrows=True):
    """It borrows the gigabytes of dependencies, though not this checkout, from the tests' own."""
    venv.create(folder)
    if borrows:
        (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--quiet"]
    subprocess.run([*pip, "--no-deps", "--ignore-installed", source], check=True)
    return folder / "bin/oneshot", pip


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_demo_runs_from_an_install_and_stays_on_loopback(way, tmp_path):
    source = f"git+file://{PROJECT}"
    if way == "wheel":
        subprocess.run(
            [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, source], check=True
        )
        source = next(tmp_path.glob("*.whl"))
    oneshot, _ = environment_with(source, tmp_path / "venv")
    watch = [
        program("strace"),
        "--seccomp-bpf",
        "-fqq",
        "-e",
        "trace=bind,connect,sendto",
        "-s0",
        "-o",
        tmp_path / "calls",
    ]
    summary = json.loads(
        subprocess.check_output([*watch * (way == "wheel"), oneshot, "demo", "--json"], cwd=tmp_path)
    )
    show(way, summary["evaluate"]["naming"])
    assert summary["evaluate"]["mlr"]["low_shot"]["top1"] > 0.8
    report = ["evaluate", "demo-output/model", "demo-output/test-shards", "--report", "report.html"]
    subprocess.run([oneshot, *report], cwd=tmp_path, check=True)  # which needs the package's templates
    if way == "wheel":
        calls = re.findall(
            r'(bind|connect|sendto)\(.*?port=htons\((\d+)\).*?"([\d.:a-f]+)"',
            (tmp_path / "calls").read_text(),
        )
        outside = {call for call in calls if not is_loopback(call[2])}
        show("calls", {"all": len(calls), "not_on_loopback": sorted(outside)})
        assert len(calls) > 100 and not outside


def test_a_machine_that_only_submits_needs_no_torch(tmp_path):
    oneshot, pip = environment_with(f"git+file://{PROJECT}", tmp_path / "venv", borrows=False)
    subprocess.run(
        [*pip, "-c", PROJECT / "constraints.txt", "-r", PROJECT / "cluster/requirements-submit.txt"],
        check=True,
    )
    assert not list(tmp_path.glob("venv/lib/*/site-packages/torch"))
    job = [oneshot, "run", PROJECT / "jobs/chain.yaml", "--address", "127.0.0.1:9"]
    assert "cannot be reached" in subprocess.run(job, capture_output=True, text=True).stderr
    subprocess.run([oneshot.with_name("python"), "-c", "import ray.job_submission"], check=True)
