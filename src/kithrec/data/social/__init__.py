"""Relations between user ids: blocks, and merges of visitors into accounts."""
