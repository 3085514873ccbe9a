"""Has the kernel keep a trial from harming anything outside it."""
