"""The field types and sections that several kinds of job share."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt


def _without_credentials(text: str) -> str:
    """Refuses a URL with credentials, since specs are logged, stored and shown by a cluster's dashboard."""
    if re.match(r"s3://[^/]*[:@]|(\w+://)?[^/]*:[^/]*@|\w+://[^/]*@", text):
        raise ValueError("a URL must hold no password or key; give those in the environment")
    return text


Device = Annotated[Literal["auto", "cpu", "cuda"], Field(description="auto uses GPUs if there are any")]
PathOrUrl = Annotated[str, Field(min_length=1), AfterValidator(_without_credentials)]
Share = Annotated[float, Field(gt=0, lt=1)]
Scorers = Annotated[
    PositiveInt | None, Field(description="Split the people over this many workers; else as needed")
]
PairPhotos = Annotated[
    PathOrUrl | None, Field(description="The people's folders; else looked for beside pairs.txt")
]

MIN_FACE = 20


class Settings(BaseModel):
    """The base of every spec and section. It is immutable, and refuses unknown keys.

    Each field's description becomes its row in docs/settings.md, through `make generate`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class MetricsSpec(Settings):
    file: PathOrUrl | None = Field(None, description="Text file written at the end; else OUT/metrics.prom")
    port: int | None = Field(None, gt=0, lt=65536, description="Serve /metrics here while the job runs")
    host: str = Field("127.0.0.1", description="Address that the port is opened on")
    pushgateway: PathOrUrl | None = Field(
        None, description="A Pushgateway's URL, to push to every 15 seconds"
    )
    instance: str | None = Field(
        None, pattern=r"^[\w.-]+$", description="The job's label in the Pushgateway; else a hash of out"
    )
