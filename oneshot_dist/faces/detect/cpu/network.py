"""Runs YuNet's network on the CPU."""

import numpy as np

from oneshot_dist.faces.detect.cpu.chain import Chain, merged
from oneshot_dist.faces.detect.layers import ChainStep, Plan


class Network:
    """Computes YuNet's heads for one photo. It is safe to call from several threads."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._chains = {
            name: Chain(step.layers) for name, step in plan.steps.items() if isinstance(step, ChainStep)
        }

    def __call__(self, photo: np.ndarray, height: int, width: int) -> list[np.ndarray]:
        """Returns each stride's [rows, columns, heads' channels] for an RGB photo, padded to that size."""
        maps = {self._plan.photo: np.ascontiguousarray(photo)[:, None]}
        for name, step in self._plan.steps.items():
            if isinstance(step, ChainStep):
                chain = self._chains[name]
                maps[name] = chain(maps[step.source], height // step.stride, width // step.stride)
            else:
                maps[name] = merged(maps[step.fine], maps[step.coarse])
        return [maps[name][:, 0] for name in self._plan.heads]
