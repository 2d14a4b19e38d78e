# Guo and Zhang's CCS + UP, for about 20,000 base and 1,000 one-shot people. It needs a GPU.
# The paper gives no schedule, so the epochs and rates are this project's.
job: train
shards: shards
out: model
network:
  architecture: resnet34
  standardize: false    # the paper takes the last pooling layer as it is
phase_one:
  epochs: 30
  batch_size: 512
  ccs_weight: 0.1
phase_two:
  oversample: 100
  up_weight: 1
