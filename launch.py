"""The `c2f` command, in a checkout and once installed."""

import gc
import sys


def main() -> int:
    """Runs the command line, and returns its exit status."""
    gc.disable()  # until `cli.main` has frozen the objects that imports create
    from c2f_jax.cli import main as cli

    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
