"""Positive controls: finding assertions, what is new, sabotage, judging, and the search."""

MARKER = "positive_control"
SIGNATURE = f'{MARKER}(sabotage, fails=None, when="call", after=None)'
