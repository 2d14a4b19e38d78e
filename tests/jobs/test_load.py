from pathlib import Path

import pytest

from oneshot_dist.commands.reproduce.methods import METHODS
from oneshot_dist.jobs.load import read_job_file
from oneshot_dist.spec.building import build_spec
from tests.support.commands import oneshot, refused
from tests.support.patterns import save_pattern

PROJECT = Path(__file__).parents[2]
TRAIN = "job: train\nshards: s\nout: m\n"


def test_flags_override_the_file_which_overrides_defaults(tmp_path):
    text = "\ufeffjob: train\r\nshards: no\r\nout: 010\r\nworkers: 2\r\nntuple:\r\n"
    text += "phase_one:\r\n  learning_rate: 1e-2\r\n  epochs: 3\r\n"
    (tmp_path / "job.yaml").write_bytes(text.encode())
    spec = build_spec(read_job_file(str(tmp_path / "job.yaml")), ["phase_one.epochs=7", "workers=null"])
    assert (spec.shards, spec.out, spec.workers) == ("no", "010", None)
    assert (spec.phase_one.learning_rate, spec.phase_one.epochs, spec.phase_one.ccs_weight) == (0.01, 7, 0.1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TRAIN + "wrokers: 2", "unknown setting wrokers; did you mean workers?"),
        (TRAIN + "epochs: 2", "did you mean phase_one.epochs or phase_two.epochs?"),
        (
            TRAIN + "phase_one: {learning_rate: '0,1'}",
            "phase_one.learning_rate: Input should be a valid number",
        ),
        (TRAIN + "workers: 0", "workers: Input should be greater than 0"),
        (TRAIN + "out: other", "out is set twice"),
        ("job: train\nout: m", "shards: Field required"),
        (
            "job: chain\nsteps:\n- {job: export, results: r, out: o}\n- {job: tag}",
            "step 2: model: Field required",
        ),
        ("job: chain\nsteps: tag", "a list of other jobs"),
        (TRAIN + "workers:\xa02", "has no-break spaces"),
        ("job: dance", "`job` must be one of"),
        ("- a list", "expected `key: value`"),
        ("job: [", "not valid YAML"),
    ],
)
def test_a_wrong_spec_names_the_file_and_the_cause(text, cause, tmp_path):
    (tmp_path / "job.yaml").write_text(text)
    message = refused("run", tmp_path / "job.yaml")
    assert message.startswith(str(tmp_path / "job.yaml")) and cause in message


@pytest.mark.parametrize("file", sorted((PROJECT / "jobs").glob("*.yaml")), ids=lambda file: file.name)
def test_shipped_specs_are_valid(file):
    spec = build_spec(read_job_file(str(file)))
    assert file.name.startswith((spec.job, getattr(spec, "steps", [spec])[0].job))


@pytest.mark.parametrize(
    "name", [name for name, method in METHODS.items() if "phase_two.oversample" in method.settings]
)
def test_each_of_the_papers_methods_has_a_spec_that_is_what_reproduce_runs(name):
    shipped = build_spec(read_job_file(str(PROJECT / f"jobs/paper/{name}.yaml")))
    assert shipped == build_spec(
        METHODS[name].settings | {"job": "train", "shards": "shards", "out": "model"}
    )


def test_the_shipped_chain_runs(gallery, tmp_path):
    shards, model, photos = tmp_path / "shards", tmp_path / "model", gallery.root / "photos"
    save_pattern(tmp_path / "corpus/person 04/a.png", 4, 50)
    crops = {"detector": "none", "size": 32}
    steps = [
        {"source": photos, "out": shards, **crops},
        {"source": tmp_path / "corpus", "out": tmp_path / "test", **crops},
        {"shards": shards, "out": model, "embedder": gallery.root / "embedder.onnx"},
        {"model": model, "shards": tmp_path / "test", "report": tmp_path / "report.html"},
        {"model": model, "corpus": tmp_path / "corpus", "out": tmp_path / "results"},
    ]
    settings = [
        f"--set={number}.{key}={value}" for number, step in enumerate(steps, 1) for key, value in step.items()
    ]
    summary = oneshot("run", PROJECT / "jobs/chain.yaml", *settings)
    assert summary["4 evaluate"]["naming"]["named"] == summary["5 tag"]["named"] == 1
