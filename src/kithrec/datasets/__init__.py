"""Loading a dataset, and downloading public ones."""
