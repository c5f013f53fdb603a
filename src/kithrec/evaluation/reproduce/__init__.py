"""Reproductions of the ListSo and PFGR experiments, compared with the published values."""
