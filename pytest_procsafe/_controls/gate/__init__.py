"""The gate: which assertions are new, and whether each was shown failing."""
