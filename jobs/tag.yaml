# Tags a corpus. Run it again for new and changed files.
job: tag
model: model
corpus: s3://archive/photos
out: results
