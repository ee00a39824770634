"""Training runs: their configuration, loop, checkpoints and logs."""
