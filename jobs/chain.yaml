# Trains and evaluates a model, and then tags an archive. If it stops, run it again: finished steps are skipped.
# To change a setting of one step, put the step's number first:  --set 3.workers=4
job: chain
steps:
  - job: ingest
    source: s3://faces/train.csv
    out: s3://faces/shards
  - job: ingest
    source: s3://faces/test.csv
    out: s3://faces/test-shards
  - job: train
    shards: s3://faces/shards
    out: s3://faces/model
    embedder: sface
  - job: evaluate
    model: s3://faces/model
    shards: s3://faces/test-shards
    report: s3://faces/report.html
  - job: tag
    model: s3://faces/model
    corpus: s3://archive/photos
    out: s3://faces/results
