"""The commands hopt, hopt-opt and hopt-run, which the extension module has."""

import sys
from pathlib import Path

from . import _native

# The module alone is loaded, from this folder, whatever the paths that found it here.
_WORKER = """import sys
sys.path.insert(0, sys.argv[1])
import _native
sys.exit(_native.main(["hopt", "worker"], []))"""


def worker() -> list[str]:
    """Returns the command that runs `hopt worker`, in which a search measures its candidates."""
    return [sys.executable, "-I", "-S", "-c", _WORKER, str(Path(__file__).parent)]


def main() -> int:
    """Runs the command that the program's name stands for, and returns its exit status."""
    return _native.main(sys.argv, worker())
