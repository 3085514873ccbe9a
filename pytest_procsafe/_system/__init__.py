"""What the operating system says of processes, and the one place that signals them."""
