# Measures a model on labelled test photos. Run `oneshot ingest` on them first.
job: evaluate
model: model
shards: test-shards
