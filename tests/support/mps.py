"""NVIDIA's MPS, under which ranks that share a GPU run at the same time, and a NCCL that lets them use P2P."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager

CONTROL = "nvidia-cuda-mps-control"


@contextmanager
def own_daemon():
    """Yields the variables that make a process its client; none where MPS is not installed. It changes no setting."""
    if not shutil.which(CONTROL):
        yield {}
        return
    with tempfile.TemporaryDirectory() as folder:
        variables = {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}
        subprocess.run([CONTROL, "-d"], env=os.environ | variables, cwd="/", check=True)
        try:
            yield variables
        finally:
            subprocess.run([CONTROL], input=b"quit -t 5\n", env=os.environ | variables, check=False, timeout=60)


def with_p2p():
    """The variables that load the NCCL 2.30 or later in the folder that NCCL_2_30 names; none if it is unset."""
    folder = os.environ.get("NCCL_2_30")
    return {"LD_PRELOAD": f"{folder}/libnccl.so.2"} if folder else {}
