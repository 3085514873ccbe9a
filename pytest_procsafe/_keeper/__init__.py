"""The processes that stand above a run, and clean up however it ends."""
