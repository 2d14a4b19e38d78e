"""Works out how much lower a score may be when a photo's caption mentions the face's candidate.

A false match is as many times likelier as there are people to match, so among the few who are mentioned a
lower score is as safe as the threshold is among everyone.
"""

from oneshot_dist.formats.model.threshold import Threshold
from oneshot_dist.recognize.calibration.threshold import fit_threshold

_PEOPLE_MENTIONED = (1, 2, 4, 8, 16)  # A longer list says too little about any one face.
# A caption may name someone absent, and leave out those who are there. So the odds that a face is none of
# the people mentioned are taken to be a quarter of the odds of a stranger, and never better than even.
_SHARE_OF_THE_ODDS = 0.25


def caption_margins(threshold: Threshold, people: int) -> list[float]:
    """Returns how far below the threshold a score may be, when up to 1, 2, 4, 8 or 16 people are mentioned.

    A threshold that was set by hand drops no further than a fitted one would, nor below the fitted level.
    """
    goal = threshold.goal.model_copy(update={"value": None})
    among_all = fit_threshold(threshold.evidence, goal, people).value
    if threshold.value is None or among_all is None:
        return []
    odds = max(1.0, _SHARE_OF_THE_ODDS * goal.strangers / (1 - goal.strangers))
    goal = goal.model_copy(update={"strangers": odds / (1 + odds)})
    # People in one caption are often relatives, so they keep a small gallery's allowance for look-alikes.
    evidence = threshold.evidence.model_copy(update={"from_sample": False})
    start = min(among_all, threshold.value)
    levels = (fit_threshold(evidence, goal, min(count, people)).value for count in _PEOPLE_MENTIONED)
    return [0.0 if level is None else round(max(0.0, start - level), 4) for level in levels]
