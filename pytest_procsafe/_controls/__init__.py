"""Positive controls: finding assertions, what is new, sabotage, judging, and the search."""

MARKER = "positive_control"
SIGNATURE = f'{MARKER}(sabotage, fails=None, when="call", after=None)'
CASE_PREFIX = "[control:"  # what follows its test's name in a control's id
