"""`--procsafe-contain`: gives a run its own processes, temporary directories and network."""
