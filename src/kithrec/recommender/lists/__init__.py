"""The pipeline that every list takes, and a ranking source for each kind of list."""
