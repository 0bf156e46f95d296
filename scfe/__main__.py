"""`python -m scfe`."""

import sys

from scfe._cli import main

if __name__ == "__main__":
    sys.exit(main())
