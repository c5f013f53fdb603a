"""Rendering of evaluation results as HTML, Markdown and LaTeX."""
