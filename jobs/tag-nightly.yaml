# The nightly run. It tags new files first, and then scores old files again (back-fill) if the model has changed.
job: tag
model: s3://faces/model
corpus: s3://archive/photos    # or the manifest.json of an S3 Inventory, which saves listing the bucket
out: s3://faces/results
gpus: 1                        # makes a cluster that has scaled down to no workers start a GPU
deadline: 5h                   # unfinished files wait for the next night
backfill: 5000000              # the most old files to score again in one run
metrics:
  pushgateway: http://pushgateway:9091
  instance: archive
