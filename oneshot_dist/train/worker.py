"""What each training worker does."""

from oneshot_dist.store.embedders import Backbone
from oneshot_dist.train import phase_two
from oneshot_dist.train.classes import mean_norms, store_classes
from oneshot_dist.train.context import Context
from oneshot_dist.train.features import embed_photos
from oneshot_dist.train.phase_one import learn_features
from oneshot_dist.train.plan import Outcome, Plan
from oneshot_dist.train.verifying import verify_stored


def train(plan: Plan, context: Context) -> Outcome:
    embedder = plan.imported or learn_features(plan, context)
    own, references = embed_photos(embedder, plan, context)
    if plan.spec.phase_two.update_features:
        assert isinstance(embedder, Backbone)
        weights, embedder = phase_two.learn_classifier_and_features(own, embedder, plan, context)
        del own  # or two sets of features would be held at once
        own, references = embed_photos(embedder, plan, context)
        phase_two.imprint_held_out(weights, own, plan, context)
    else:
        weights = phase_two.learn_classifier(own, plan, context)
    norms = mean_norms(weights, plan, context)
    chunks, scoring, evidence = store_classes(own, weights, norms["base"] or norms["low_shot"], plan, context)
    return Outcome(
        embedder=embedder,
        chunks=context.ranks.gather_lists(chunks),
        references=context.ranks.gather_lists(references),
        scoring=scoring,
        evidence=evidence,
        verification=verify_stored(embedder, plan, context),
        weight_norms=norms,
    )
