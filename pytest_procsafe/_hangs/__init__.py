"""Explains a hang, by what the kernel tells of each process."""
