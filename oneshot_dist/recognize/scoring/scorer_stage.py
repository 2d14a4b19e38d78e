"""Defines the worker that scores features against one share of a model's people."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from oneshot_dist.execution.workers import WorkerResources
from oneshot_dist.nn.ranks import Ranks
from oneshot_dist.recognize.scoring.class_scorer import ClassScorer, better, decide
from oneshot_dist.recognize.scoring.scorer_plan import ScorerPlan

FEATURE = "feature"


class Scorer:
    """Scores faces against one share of the people, and keeps any better match from earlier stages."""

    def __init__(self, resources: WorkerResources, scorers: ScorerPlan, number: int) -> None:
        torch.set_num_threads(resources.threads)
        model, self._is_last = scorers.model, number == scorers.shares - 1
        share = Ranks(number, scorers.shares).share(model.classes)
        self._class_scorer = ClassScorer(model, resources.device, share, scorers.every_classifier)
        self._device, self._manifest = resources.device, model.manifest
        self._passes_features = scorers.keeps_features or not self._is_last

    def __call__(self, rows: pa.Table) -> pa.Table:
        is_face = rows[FEATURE].is_valid().to_numpy()
        features = features_of(rows.filter(is_face), self._manifest.dims)
        return self.with_matches(rows, is_face, features.to(self._device))

    def with_matches(self, rows: pa.Table, is_face: np.ndarray, features: Tensor) -> pa.Table:
        """Adds the columns of `Matches`, null in rows that are not faces, and what the next scorer needs."""
        matches = self._class_scorer.match(features)
        if "mlr_row" in rows.column_names:
            earlier = rows.filter(is_face)
            matches = better({name: torch.tensor(earlier[name].to_numpy()) for name in matches}, matches)
            rows = rows.drop_columns([*matches, FEATURE])
        if self._is_last:
            matches = decide(matches, self._manifest.scoring.classifier)
        columns = {name: pa.array(values.numpy()) for name, values in matches.items()}
        if self._passes_features:
            columns[FEATURE] = feature_column(features)
        places = pa.array(is_face.cumsum() - 1, mask=~is_face)
        for name, column in columns.items():
            rows = rows.append_column(name, column.take(places))
        return rows


def feature_column(features: Tensor) -> pa.Array:
    """Returns a column that holds every feature as float32 bytes."""
    return pa.array(map(np.ndarray.tobytes, features.cpu().numpy()), pa.binary())


def features_of(faces: pa.Table, dims: int) -> Tensor:
    """Reads a table's feature column back into a [faces, dims] tensor."""
    return torch.tensor(np.frombuffer(b"".join(faces[FEATURE].to_pylist()), np.float32)).view(-1, dims)
