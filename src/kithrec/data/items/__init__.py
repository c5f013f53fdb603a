"""The items table: the catalogue, its attributes, titles and text features."""
