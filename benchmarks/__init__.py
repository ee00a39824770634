"""Our speed beside the baselines. Run each as `python -m benchmarks.NAME`."""
