"""Runs the command as `python -m lamina_import`."""

import sys

from .cli import main

sys.exit(main())
