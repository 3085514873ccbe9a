"""Whose process is this? It only looks and marks."""
