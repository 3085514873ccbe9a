"""A trial: one run of one test, in a process of its own."""
