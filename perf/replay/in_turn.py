"""As one rank, replays FOLDER/profiler into FOLDER/replay.jsonl for each folder. torch is loaded only once."""

import multiprocessing
import os
import sys

import torch.distributed  # noqa: F401

from ccbench.cli.main import main

if __name__ == "__main__":
    for folder in sys.argv[1:]:
        os.environ["MASTER_PORT"] = str(int(os.environ["MASTER_PORT"]) + 1)
        sys.argv = ["ccbench", "replay", f"{folder}/profiler", "--bucket", "0", "--jsonl", f"{folder}/replay.jsonl"]
        (rank := multiprocessing.get_context("fork").Process(target=main)).start()
        rank.join()
