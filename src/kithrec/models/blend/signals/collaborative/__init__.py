"""Neighbours, links, ALS and EASE, which form one signal because they share a graph traversal."""
