"""The `tarsia` command."""

import signal
import sys

from ._native import run_command


def main() -> int:
    """Runs the command on this process's arguments."""
    # The command handles Ctrl-C itself, and Python would report it a second time.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_command(["tarsia", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
