"""Turns pytest's reports into the run's result, and shows that in the terminal."""
