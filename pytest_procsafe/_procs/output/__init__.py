"""What children print: read, searched, shown and kept."""
