"""The run's one result, and the files and text that are made from it."""
