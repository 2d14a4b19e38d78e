# Writes the results of `tag` as a table with a row for each face.
job: export
results: results
out: tags.csv
