"""Table input and output: file formats, cell parsing and atomic writes."""
