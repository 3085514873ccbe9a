"""Positive controls: finding assertions, what is new, sabotage, judging, and the search."""
