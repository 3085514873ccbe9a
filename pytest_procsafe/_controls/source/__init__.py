"""Reads test modules: their functions, assertions and markers."""
