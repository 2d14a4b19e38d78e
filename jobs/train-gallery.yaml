# Trains a model of a few people on the ready-made SFace embedder. It takes minutes on a laptop.
job: train
shards: shards
out: model
embedder: sface
threshold:
  precision: 0.99
  strangers: 0.9    # the share of faces in the archive that belong to nobody in the model
