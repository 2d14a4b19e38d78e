"""Defines the one-shot paper's methods as settings of `train`, with the figures that it published.

`make generate` writes the specs in jobs/paper from this table.
"""

from typing import Any, NamedTuple

# The paper takes features as they are, starts the classifier afresh, and repeats one-shot photos 100 times.
_PAPER = {
    "network.standardize": False,
    "phase_one.ccs_weight": 0,
    "phase_two.start": "random",
    "phase_two.feature_length": None,
    "phase_two.oversample": 100,
    "phase_two.up_weight": 0,
    "classifier.corrected": False,
    "classifier.views": False,
    "classifier.neighbours": 100,
}
_CCS = {"phase_one.ccs_weight": 0.1}
_UPDATE = {"phase_two.update_features": True}
_UP = _UPDATE | {"phase_two.up_weight": 1}
# Equations 12 and 13 stand beside a loss summed over the batch of 256, where ours is a mean.
_NORM_WEIGHT = 0.004


class Method(NamedTuple):
    title: str
    settings: dict[str, Any]
    classifier: str = "softmax"  # whose answers and confidence are measured
    verification: float | None = None  # tables 1 and 3, in percent
    coverage: tuple[float, float | None] | None = None  # table 4, at 99% and 99.9% precision
    has_paper_settings: bool = False  # if so, it has a spec in jobs/paper


def _paper(title: str, settings: dict[str, Any], **published: Any) -> Method:
    return Method(title, _PAPER | settings, has_paper_settings=True, **published)


METHODS = {
    "fixed-feature": _paper("Cross-entropy, Fixed Feature", {}, verification=98.88, coverage=(25.65, 0.89)),
    "ccs-0.01": _paper("CCS 0.01", {"phase_one.ccs_weight": 0.01}, verification=90.05),
    "ccs": _paper("CCS 0.1", _CCS, verification=99.28, coverage=(62.55, 11.13)),
    "ccs-1": _paper("CCS 1", {"phase_one.ccs_weight": 1}, verification=99.20),
    "ccs-10": _paper("CCS 10", {"phase_one.ccs_weight": 10}, verification=99.20),
    "centre-loss": _paper("Centre loss", {"phase_one.centre_weight": 0.005}, verification=99.06),
    "sphereface": _paper("SphereFace", {"phase_one.margin": "sphereface"}),
    "sgm": _paper("SGM", {"phase_one.sgm_weight": 0.001}, coverage=(27.23, 4.24)),
    "update-feature": _paper("Update Feature", _UPDATE, coverage=(26.09, 0.97)),
    "direct-train": _paper("Direct Train", _UPDATE | {"phase_one.skip": True}, coverage=(15.25, 0.84)),
    "shrink-norm": _paper(
        "Shrink Norm", _UPDATE | {"phase_two.shrink_weight": _NORM_WEIGHT}, coverage=(32.58, 2.11)
    ),
    "equal-norm": _paper(
        "Equal Norm", _UPDATE | {"phase_two.equal_weight": _NORM_WEIGHT}, coverage=(32.56, 5.18)
    ),
    "up": _paper("UP", _UP, coverage=(77.48, 47.53)),
    "ccs-up": _paper("CCS + UP", _CCS | _UP, coverage=(94.89, 83.60)),
    "knn": _paper("KNN", _CCS | {"classifier.kind": "knn"}, classifier="knn"),
    "hybrid": _paper(
        "Hybrid MLR + KNN", _CCS | {"classifier.kind": "hybrid"}, classifier="hybrid", coverage=(92.64, None)
    ),
    "imprinting": _paper(
        "Weight imprinting", _CCS | {"phase_two.start": "means", "phase_two.imprint": True}, classifier="mlr"
    ),
    "uncorrected": Method(
        "Defaults, uncorrected", {"classifier.corrected": False, "classifier.views": False}, "mlr"
    ),
    "default": Method("This project's defaults", {}, "mlr"),
}
