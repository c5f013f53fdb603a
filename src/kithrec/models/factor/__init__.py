"""Matrix factorisation models, which learn a vector for each user and each item."""
