"""The settings of `oneshot learn` and `oneshot discover`, which both learn from an archive's results."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from oneshot_dist.spec.base import PathOrUrl, Settings


class DiscoverSpec(Settings):
    job: Literal["discover"] = "discover"
    results: PathOrUrl = Field(description="What tag wrote, with --index")
    out: PathOrUrl | None = Field(None, description="A CSV file to write, with a row for each grouped face")
    min_pictures: PositiveInt = Field(
        2, description="Leave out the groups that have fewer different pictures"
    )
    shown: NonNegativeInt = Field(20, description="How many of the most frequent groups the summary lists")


class LearnSpec(Settings):
    job: Literal["learn"] = "learn"
    model: PathOrUrl = Field(description="What train wrote")
    results: PathOrUrl = Field(description="What tag wrote with that model")
    views: PositiveInt = Field(16, description="The most views that a person gains from archives")
