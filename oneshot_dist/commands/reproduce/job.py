"""`reproduce one-shot`: trains and measures each of the paper's methods, over several seeds."""

import json
from typing import Any

import numpy as np

from oneshot_dist.commands.evaluate import job as evaluate_job
from oneshot_dist.commands.ingest import job as ingest_job
from oneshot_dist.commands.reproduce.methods import METHODS, Method
from oneshot_dist.commands.reproduce.split import split_shards, write_unseen_pairs
from oneshot_dist.commands.train import job as train_job
from oneshot_dist.errors import DivergedError, OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.records import fingerprint
from oneshot_dist.formats.shards.shard_set import MANIFEST, Shards
from oneshot_dist.messages import notice
from oneshot_dist.spec.building import build_spec
from oneshot_dist.spec.ingest import IngestSpec
from oneshot_dist.spec.measure import EvaluateSpec
from oneshot_dist.spec.tools import ReproduceSpec
from oneshot_dist.spec.train import TrainSpec


def run(spec: ReproduceSpec) -> dict[str, Any]:
    return _Experiment(spec).run()


class _Experiment:
    def __init__(self, spec: ReproduceSpec) -> None:
        self.spec, self.out = spec, Location.of(spec.out)

    def run(self) -> dict[str, Any]:
        methods = self._choose(self.spec.methods)
        # Every spec is built now, so that a wrong setting fails before any work.
        (base_photos,) = {self._spec(method, self.out, 0).base_photos for method in methods.values()}
        whole = self._shards(self.spec.source, "shards")
        given_test = self._shards(self.spec.test, "test") if self.spec.test else None
        runs: dict[str, list[dict[str, Any]]] = {name: [] for name in methods}
        for seed in range(self.spec.seeds):
            folder = self.out / f"seed-{seed}"
            if given_test:
                train, test = whole, given_test
            else:
                split_shards(whole, folder, base_photos, self.spec.low_shot, seed)
                train, test = Shards.open(folder / "train"), Shards.open(folder / "test")
            has_pairs = write_unseen_pairs(train, test, base_photos, folder / "pairs.bin", seed)
            for name, method in methods.items():
                notice(f"\nSeed {seed}: {method.title}")
                spec = self._spec(method, train.root, seed, has_pairs)
                runs[name].append(_measure(method, spec, train, test, folder))
        return {
            "seeds": self.spec.seeds,
            "methods": {name: _row(methods[name], figures) for name, figures in runs.items()},
        }

    def _choose(self, names: list[str]) -> dict[str, Method]:
        possible = {
            name: method
            for name, method in METHODS.items()
            if not (self.spec.embedder and _needs_backbone(name))
        }
        if unknown := [name for name in names if name not in possible]:
            raise OneShotError(f"--method {unknown[0]}: expected one of {', '.join(possible)}")
        return {name: possible[name] for name in names or possible}

    def _shards(self, source: str, folder: str) -> Shards:
        """Opens `source` if it is shards already, and otherwise ingests it into `folder`."""
        if (Location.of(source) / MANIFEST).is_file():
            return Shards.open(Location.of(source))
        settings = self.spec.model_dump(include={"detector", "face", "size"})
        ingest_job.run(IngestSpec(source=source, out=(self.out / folder).url, **settings))
        return Shards.open(self.out / folder)

    def _spec(self, method: Method, shards: Location, seed: int, has_pairs: bool = False) -> TrainSpec:
        folder = self.out / f"seed-{seed}"
        # Phase two trains on the people in the pairs if it updates the features.
        verifies = has_pairs and not method.settings.get("phase_two.update_features")
        values = method.settings | {
            "job": "train",
            "shards": shards.url,
            "out": (folder / "model").url,  # shared, so that methods share their phase one
            "embedder": self.spec.embedder,
            "seed": seed,
            "threshold.hold_out": 0,
            "checkpoint.discard": True,
            "verification.pairs": (folder / "pairs.bin").url if verifies else None,
        }
        spec = build_spec(values, self.spec.training, "reproduce")
        assert isinstance(spec, TrainSpec)
        return spec


def _needs_backbone(name: str) -> bool:
    return name not in ("fixed-feature", "knn", "hybrid", "imprinting", "uncorrected", "default")


def _measure(
    method: Method, spec: TrainSpec, train: Shards, test: Shards, folder: Location
) -> dict[str, Any]:
    """Trains and evaluates a method, and returns its figures in percent, or none if it diverged.

    The figures are saved, so that running again resumes.
    """
    inputs = spec.model_dump(), method.classifier, train.manifest.fingerprint, test.manifest.fingerprint
    cache_file = folder / f"measured/{fingerprint(*inputs)}.json"
    if cache_file.is_file():
        return json.loads(cache_file.read())
    try:
        trained = train_job.run(spec)
    except DivergedError as error:
        notice(f"warning: {error}")
        return {}
    evaluation = evaluate_job.run(EvaluateSpec(model=spec.out, shards=test.root.url, device=spec.device))
    measured = evaluation[method.classifier]
    norms, verification = trained["weight_norms"], trained["verification"]
    shares = {
        "verification": verification and verification["accuracy"],
        "base_top1": measured["base"]["top1"],
        **{name: measured["low_shot"][name] for name in ("top1", "coverage_at_99", "coverage_at_99_9")},
        "norm_ratio": norms["low_shot"] / norms["base"] if all(norms.values()) else None,
    }
    figures = {name: 100 * share for name, share in shares.items() if share is not None}
    cache_file.write(json.dumps(figures).encode())
    return figures


def _row(method: Method, runs: list[dict[str, float]]) -> dict[str, Any]:
    """Returns a method's row of the summary: its mean and deviation over seeds, and the paper's figures."""
    finished = [run for run in runs if run]
    columns = {name: [run[name] for run in finished if name in run] for run in finished for name in run}
    coverage = method.coverage or (None, None)
    return {
        "title": method.title,
        "diverged": len(runs) - len(finished),
        "mean": {name: round(float(np.mean(values)), 2) for name, values in columns.items()},
        "deviation": {
            name: round(float(np.std(values, ddof=1)), 2)
            for name, values in columns.items()
            if len(values) > 1
        },
        "published": {
            "verification": method.verification,
            "coverage_at_99": coverage[0],
            "coverage_at_99_9": coverage[1],
        },
    }
