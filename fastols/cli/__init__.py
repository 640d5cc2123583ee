"""The command line."""

import io
import sys
import warnings

from fastols.cli.commands import app
from fastols.errors import FastolsError


def main() -> None:
    """Run the command, and turn bad input into a message and the exit status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack some of a key's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
    try:
        app(prog_name="fastols")
    except (FastolsError, ModuleNotFoundError, MemoryError, OSError) as error:
        print(f"Error: {str(error) or 'out of memory.'}", file=sys.stderr)
        sys.exit(2)
