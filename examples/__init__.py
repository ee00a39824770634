"""Short programs on the public API. Each runs as `python examples/NAME.py`."""
