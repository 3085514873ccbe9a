"""The `procsafe` command."""
