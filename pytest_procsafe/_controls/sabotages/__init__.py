"""The ways to break one thing on purpose."""
