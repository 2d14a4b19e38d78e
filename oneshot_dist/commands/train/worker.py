"""Outlines what each training worker does, from phase one to the stored classes."""

from oneshot_dist.commands.train.distributed.context import Context
from oneshot_dist.commands.train.phases import phase_two
from oneshot_dist.commands.train.phases.class_rows import mean_norms, store_classes
from oneshot_dist.commands.train.phases.embedding import embed_photos
from oneshot_dist.commands.train.phases.phase_one import learn_features
from oneshot_dist.commands.train.phases.verification import verify_stored
from oneshot_dist.commands.train.plan import Outcome, Plan
from oneshot_dist.formats.model.embedders import Backbone


def train(plan: Plan, context: Context) -> Outcome:
    """Learns the features, embeds every photo, learns the classifier and stores this rank's classes."""
    embedder = plan.imported or learn_features(plan, context)
    embeddings, references = embed_photos(embedder, plan, context)
    if plan.spec.phase_two.update_features:
        assert isinstance(embedder, Backbone)
        weights, embedder = phase_two.learn_classifier_and_features(embeddings, embedder, plan, context)
        del embeddings  # Otherwise two sets of features would be held at once.
        embeddings, references = embed_photos(embedder, plan, context)
        phase_two.imprint_held_out(weights, embeddings, plan, context)
    else:
        weights = phase_two.learn_classifier(embeddings, plan, context)
    norms = mean_norms(weights, plan, context)
    weight_norm = norms["base"] or norms["low_shot"]
    chunks, scoring, evidence = store_classes(embeddings, weights, weight_norm, plan, context)
    return Outcome(
        embedder=embedder,
        chunks=context.ranks.gather_lists(chunks),
        references=context.ranks.gather_lists(references),
        scoring=scoring,
        evidence=evidence,
        verification=verify_stored(embedder, plan, context),
        weight_norms=norms,
    )
