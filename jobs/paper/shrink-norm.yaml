# Shrink Norm, with Guo and Zhang's settings. docs/papers.md explains them.
# `make generate` writes this file from oneshot_dist/commands/reproduce/methods.py.
job: train
shards: shards
out: model
network:
  standardize: false
phase_one:
  ccs_weight: 0
phase_two:
  start: random
  feature_length: null
  oversample: 100
  up_weight: 0
  update_features: true
  shrink_weight: 0.004
classifier:
  corrected: false
  views: false
  neighbours: 100
