"""Running many rows: papermill, sweeps in YAML, and Slurm."""
