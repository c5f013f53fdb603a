"""Statistics over the store: the comparison of variants, and the data of the dashboard."""
