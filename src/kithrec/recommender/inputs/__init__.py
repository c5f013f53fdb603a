"""Resolution of a request's users, items and filters."""
