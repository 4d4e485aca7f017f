"""Facts about this machine: its GPUs, its installed packages, its clock, its processes, and its faults."""
