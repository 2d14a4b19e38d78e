"""Defines a typed spec for each kind of job. A command and `oneshot run` build the same spec."""

from typing import Literal

from pydantic import Field

from oneshot_dist.spec.base import Settings
from oneshot_dist.spec.ingest import IngestSpec
from oneshot_dist.spec.learn import DiscoverSpec, LearnSpec
from oneshot_dist.spec.measure import CalibrateSpec, EvaluateSpec, VerifySpec
from oneshot_dist.spec.tag import ExportSpec, TagSpec
from oneshot_dist.spec.tools import DoctorSpec, ReproduceSpec
from oneshot_dist.spec.train import TrainSpec

StepSpec = (
    IngestSpec
    | TrainSpec
    | EvaluateSpec
    | CalibrateSpec
    | VerifySpec
    | TagSpec
    | ExportSpec
    | LearnSpec
    | DiscoverSpec
    | ReproduceSpec
    | DoctorSpec
)


class ChainSpec(Settings):
    """A job that runs other jobs in order."""

    job: Literal["chain"] = "chain"
    steps: list[StepSpec] = Field(
        min_length=1, description="Jobs to run in turn; --set 2.key=value sets the second's"
    )


JobSpec = StepSpec | ChainSpec
