# Packs the faces in labelled photos into shards:  oneshot run jobs/ingest.yaml --set source=MY_PHOTOS
job: ingest
source: photos      # a folder for each person, or a CSV with the columns path and person
out: shards
detector: yunet     # use none if the images are already face crops
face: dominant      # use central if the labelled face is always the middle one
