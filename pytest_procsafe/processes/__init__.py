"""Finding, owning and stopping processes."""
