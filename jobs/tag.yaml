# Names the faces in a corpus of photos and videos. Run it again to tag new and changed files.
job: tag
model: model
corpus: s3://archive/photos
out: results
