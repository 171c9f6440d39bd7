"""A job whose rank 0 cannot write preflight's file. Each rank writes the error that it got, and then uses its group.

python preflight_refused_job.py FAULT: no_folder, or read_only for a file that only fails once it is written.
"""

import errno
import sys
from pathlib import Path

import torch.distributed as dist

import ccbench
from ccbench.core.errors import UsageError
from ccbench.results import outputs


def read_only(*arguments, **options):
    raise OSError(errno.EROFS, "Read-only file system")


if sys.argv[1] == "read_only":
    Path("out").mkdir(exist_ok=True)
    outputs.withdraw_success = read_only
dist.init_process_group("gloo")
try:
    ccbench.preflight(exclude_file="out/bad")
except UsageError as error:
    Path(f"rank{dist.get_rank()}.txt").write_text(str(error))
dist.barrier()
dist.destroy_process_group()
