"""The one rule that turns a `device` setting into cpu or cuda."""

from oneshot_dist.errors import OneShotError


def choose_device(setting: str, has_gpu: bool, place: str = "this machine") -> str:
    """`place` names where the GPUs were looked for, in the error."""
    if setting not in ("auto", "cpu", "cuda"):
        raise OneShotError(f"the device is {setting!r}; expected auto, cpu or cuda")
    if setting == "cuda" and not has_gpu:
        raise OneShotError(f"device is cuda, but {place} has no GPU that can be used")
    return "cuda" if has_gpu and setting != "cpu" else "cpu"
