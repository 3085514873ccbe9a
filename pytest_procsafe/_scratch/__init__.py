"""Scratch directories, and the evidence that is kept of tests which did not pass."""
