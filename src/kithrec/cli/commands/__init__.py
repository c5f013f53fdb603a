"""The commands that fit, update, serve and evaluate models."""
