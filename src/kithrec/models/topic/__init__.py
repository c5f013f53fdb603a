"""Topic models for group recommendation."""
