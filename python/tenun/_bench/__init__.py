"""What `tenun bench` runs, all of it in child processes."""
