"""The commands that print lists."""
