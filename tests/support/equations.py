"""The one-shot paper's losses as written there, for autograd. They share no code with the product."""

import math

import torch


def paper_loss(features, weights, labels, ccs=0.0, up=0.0, base=None, margin=None):
    """Sums over samples are divided by their number, as in training. Returns the loss and its terms."""
    logits = features @ weights.T
    if margin:
        logits = margin_logits(features, weights, labels, *margin)
    probabilities = logits.exp() / logits.exp().sum(1, keepdim=True)  # equation 3
    truth = torch.nn.functional.one_hot(labels, len(weights))
    terms = {"cross_entropy": -(truth * probabilities.log()).sum() / len(labels)}  # equation 2
    copied = weights.detach()[labels]  # equation 4
    terms["ccs"] = -(
        (copied * features).sum(1) / copied.norm(dim=1) / features.norm(dim=1)
    ).mean()  # equation 5
    loss = terms["cross_entropy"] + ccs * terms["ccs"]  # equation 1
    if base is not None:
        squares = (weights**2).sum(1)
        alpha = squares[:base].mean().detach()  # equation 11
        terms["up"] = (squares[base:].mean() - alpha) ** 2  # equation 10
        loss = loss + up * terms["up"]
    return loss, {name: term.detach() for name, term in terms.items()}


def margin_logits(features, weights, labels, scale, angular, additive):
    """ArcFace and CosFace."""
    cosines = torch.nn.functional.normalize(features) @ torch.nn.functional.normalize(weights).T
    own = cosines.gather(1, labels[:, None])
    angles = own.acos() + angular
    turned = torch.where(angles < math.pi, angles.cos(), own - angular * math.sin(angular))
    return scale * cosines.scatter(1, labels[:, None], turned - additive)
