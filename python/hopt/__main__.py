"""`python -m hopt` is the command hopt."""

import sys

from ._commands import main

sys.argv[0] = "hopt"
sys.exit(main())
