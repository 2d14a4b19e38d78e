"""What each training worker does."""

from oneshot_dist.commands.train.distributed.context import Context
from oneshot_dist.commands.train.phases import phase_two
from oneshot_dist.commands.train.phases.class_rows import mean_norms, store_classes
from oneshot_dist.commands.train.phases.embedding import embed_photos
from oneshot_dist.commands.train.phases.phase_one import learn_features
from oneshot_dist.commands.train.phases.verification import verify_stored
from oneshot_dist.commands.train.plan import Outcome, Plan
from oneshot_dist.formats.model.embedders import Backbone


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
