"""Statistics of a dataset: summaries, bursts, and the relevance of links and times."""
