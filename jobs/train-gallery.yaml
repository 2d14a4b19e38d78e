# A small gallery on a ready-made embedder: minutes on a laptop.
job: train
shards: shards
out: model
embedder: sface
threshold:
  precision: 0.99
  strangers: 0.9    # the share of faces in the archive that are of nobody enrolled
