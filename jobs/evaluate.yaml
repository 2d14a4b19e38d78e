# Measures a model on test photos, which are ingested like training photos.
job: evaluate
model: model
shards: test-shards
