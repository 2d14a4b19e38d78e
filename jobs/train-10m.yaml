# Trains about 10 million people on 16 to 32 GPUs of 80 GB, using as many as the cluster has.
# This job is untried, because training has never been run on several GPUs.
job: train
shards: s3://faces/shards
out: s3://faces/model
workers: 16
max_workers: 32
network:
  architecture: iresnet100
phase_one:
  epochs: 20
  batch_size: 4096
  learning_rate: 0.3
  margin: cosface
  sample_rate: 0.3    # the share of classes in each step's softmax; docs/scale.md projects the cost
  bf16_momentum: true
phase_two:
  epochs: 1
  batch_size: 8192
  bf16_momentum: true
checkpoint:
  minutes: 20
  restarts: 10
