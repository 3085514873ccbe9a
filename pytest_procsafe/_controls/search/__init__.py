"""The search for proofs (`--procsafe-prove`) and for markers (`--procsafe-suggest`)."""
