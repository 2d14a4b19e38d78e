# Writes the tags table.
job: export
results: results
out: tags.csv
