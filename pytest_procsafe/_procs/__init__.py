"""`Procs`: starts, checks and stops whole trees of processes."""
