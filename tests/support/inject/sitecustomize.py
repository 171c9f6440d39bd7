"""On PYTHONPATH, this puts the fault that INJECT names into every worker, under any launcher."""

import os

if os.environ.get("INJECT"):
    from tests.support import faults

    faults.arm()
