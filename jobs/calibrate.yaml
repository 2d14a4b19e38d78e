# Fits the threshold again on a labelled sample of your own archive. Run `oneshot ingest` on the sample first.
job: calibrate
model: model
shards: sample-shards
precision: 0.99
strangers: 0.9    # the share of faces in the archive that belong to nobody in the model
