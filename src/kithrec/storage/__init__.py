"""Persistence: the model file and the store."""

from kithrec.storage.model_file import FORMAT as FORMAT
