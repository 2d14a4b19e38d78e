# The nightly run. It tags new files first, and then scores old files again (back-fill) if the model has changed.
# It ends by learning from the results, which the next night's run then benefits from.
job: chain
steps:
  - job: tag
    model: s3://faces/model
    corpus: s3://archive/photos    # or the manifest.json of an S3 Inventory, which saves listing the bucket
    out: s3://faces/results
    # index: true                  # keeps a vector of every face; without it, learning makes back-fill read images
    gpus: 1                        # makes a cluster that has scaled down to no workers start a GPU
    deadline: 5h                   # unfinished files wait for the next night
    backfill: 5000000              # the most old files to score again in one run
    metrics:
      pushgateway: http://pushgateway:9091
      instance: archive
  - job: learn
    model: s3://faces/model
    results: s3://faces/results
