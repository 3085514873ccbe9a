"""`--procsafe-suggest`: searches for controls."""
