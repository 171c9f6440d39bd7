"""`python -m ccbench`, and `torchrun ccbench`, which runs this file as a script."""

import sys

if not __package__:
    # Python has put this folder first on the path, where the package's parent is needed.
    import os.path

    home = os.path.dirname(os.path.abspath(sys.path.pop(0)))  # noqa: PTH100, PTH120
    if home not in sys.path:
        sys.path.insert(0, home)

from ccbench.cli.main import main

main()
