# Measures how well an embedder tells whether two photos show the same person, on LFW's 6,000 pairs.
# `pairs` may also be an InsightFace .bin file.
job: verify
embedder: model
pairs: lfw/pairs.txt
