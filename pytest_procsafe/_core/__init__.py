"""What every feature shares: the verdicts, redaction, and modules that no test has patched."""
