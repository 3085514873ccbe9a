"""`watch_files`: sees stray writes."""
