"""On PYTHONPATH, this puts the fault that INJECT names into every worker, under any launcher."""

import os

if os.environ.get("INJECT"):
    import faults

    faults.arm()
