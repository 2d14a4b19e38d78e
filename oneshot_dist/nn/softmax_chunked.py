"""Implements `softmax_plain.softmax_step` for a CPU.

There a matrix product costs far more than memory traffic, so nothing is recomputed: the batch goes through in
slices, whose exponentials are kept in cache-sized chunks of classes and whose weight gradient is added
straight to the velocity.
"""

import torch
from torch import Tensor

from oneshot_dist.nn.softmax_plain import ClassRows, Sgd, SoftmaxProblem

_SLICE_SAMPLES = 256
_CHUNK_CLASSES = 4096
_LOWEST_EXPONENT = -60  # lower ones add nothing, and their denormal products are very slow


def softmax_step(problem: SoftmaxProblem, rows: ClassRows, sgd: Sgd) -> Tensor | None:
    batch, classes = len(problem.features), len(rows.weights)
    slice_size = min(_SLICE_SAMPLES, -(-batch // 2))
    scratch = rows.weights.new_empty(classes * slice_size)
    chunks = [slice(at, min(at + _CHUNK_CLASSES, classes)) for at in range(0, classes, _CHUNK_CLASSES)]
    gradient = torch.zeros_like(problem.features) if problem.wants_feature_gradient else None

    for start in range(0, batch, slice_size):
        samples = slice(start, start + slice_size)
        features = problem.features[samples]
        tiles = scratch[: classes * len(features)].view(classes, len(features))
        targets = _targets_by_chunk(problem.targets[samples], classes)

        peaks = features.new_empty(len(chunks), len(features))
        sums = torch.empty_like(peaks)
        for number, chunk in enumerate(chunks):
            logits = torch.mm(rows.weights[chunk], features.T, out=tiles[chunk])
            if problem.inverse_norms is not None:
                logits *= problem.inverse_norms[chunk, None]
            peaks[number], sums[number] = _exponentiate(logits, targets.get(number))
        shift, target_gradient = problem.resolve(samples, (peaks + sums.log()).logsumexp(0))
        rescales = (peaks - shift).exp()

        for number, chunk in enumerate(chunks):
            logit_grads = tiles[chunk].mul_(rescales[number])
            if number in targets:
                logit_grads[targets[number]] = target_gradient[targets[number][1]]
            inverse_norms = None if problem.inverse_norms is None else problem.inverse_norms[chunk, None]
            if inverse_norms is not None:
                logit_grads *= inverse_norms
            weights, velocity = rows.weights[chunk], rows.velocity[chunk].to(rows.weights.dtype)
            if gradient is not None:
                gradient[samples].addmm_(logit_grads.T, weights)
            if start == 0:
                velocity.mul_(sgd.momentum).addcmul_(weights, sgd.decay[chunk, None])
            _add_weight_gradient(velocity, logit_grads, features, weights, inverse_norms)
            rows.velocity[chunk] = velocity
            if start + slice_size >= batch:
                weights.sub_(velocity, alpha=sgd.rate)
    return gradient


def _targets_by_chunk(targets: Tensor, classes: int) -> dict[int, tuple[Tensor, Tensor]]:
    """Returns the targets' (row in the chunk, sample) positions, for each chunk that holds any."""
    places: dict[int, list[tuple[int, int]]] = {}
    for sample, target in enumerate(targets.tolist()):
        if 0 <= target < classes:
            number, row = divmod(target, _CHUNK_CLASSES)
            places.setdefault(number, []).append((row, sample))
    tensors = {number: torch.tensor(pairs) for number, pairs in places.items()}
    return {number: (pairs[:, 0], pairs[:, 1]) for number, pairs in tensors.items()}


def _exponentiate(logits: Tensor, targets: tuple[Tensor, Tensor] | None) -> tuple[Tensor, Tensor]:
    """Turns [classes, samples] logits into exp(logit - peak), zero at targets; returns peaks and sums."""
    if targets:
        logits[targets] = torch.finfo(logits.dtype).min
    peaks = logits.amax(0)
    logits.sub_(peaks).clamp_(min=_LOWEST_EXPONENT).exp_()
    if targets:
        logits[targets] = 0
    return peaks, logits.sum(0)


def _add_weight_gradient(
    velocity: Tensor, logit_grads: Tensor, features: Tensor, weights: Tensor, inverse_norms: Tensor | None
) -> None:
    if inverse_norms is None:
        velocity.addmm_(logit_grads, features)
        return
    # The length of a normalised row does not matter, so its gradient has no part along the row.
    gradient = logit_grads @ features
    along = torch.linalg.vecdot(gradient, weights)[:, None] * inverse_norms**2
    velocity.add_(gradient).addcmul_(weights, along, value=-1)
