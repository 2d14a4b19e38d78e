# Labelled photos to shards:  oneshot run jobs/ingest.yaml --set source=MY_PHOTOS
job: ingest
source: photos      # a folder for each person, or a path,person CSV
out: shards
detector: yunet     # none, if the images are already face crops
face: dominant      # central, if the labelled face is always the middle one
