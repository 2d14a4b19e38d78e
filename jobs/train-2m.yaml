# Trains about 2 million people, as in WebFace42M, on 8 GPUs of 80 GB.
# This job is untried, because training has never been run on several GPUs.
job: train
shards: s3://faces/shards
out: s3://faces/model
workers: 8
network:
  architecture: iresnet100
phase_one:
  epochs: 20
  batch_size: 1024
  margin: cosface
phase_two:
  epochs: 1
  batch_size: 4096
