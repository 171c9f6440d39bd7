"""A small DDP job. With --preflight it checks its hosts itself, before it trains.

torchrun --nproc-per-node 2 examples/train_ddp.py --preflight
torchrun --nproc-per-node 2 -m ccbench preflight -- python examples/train_ddp.py
"""

import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.nn  # if DDP imports it after init_process_group, it keeps the group alive for ever

import ccbench


def from_launcher(*names: str) -> int:
    """torchrun, mpirun and srun each have their own name for a number."""
    return next(int(os.environ[name]) for name in names if name in os.environ)


rank = from_launcher("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")
size = from_launcher("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_NTASKS")
device = torch.device("cpu")
if torch.cuda.is_available():
    local_rank = from_launcher("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
    torch.cuda.set_device(device := torch.device("cuda", local_rank % torch.cuda.device_count()))
    dist.init_process_group("nccl", rank=rank, world_size=size, device_id=device)
else:
    dist.init_process_group("gloo", rank=rank, world_size=size)

if "--preflight" in sys.argv:
    verdict = ccbench.preflight(budget_s=10)
    if rank == 0:
        print(f"{verdict.word}: {verdict.text}")
    if verdict.stops_job:
        sys.exit(verdict.exit_code)

torch.manual_seed(rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(50):
    inputs = torch.randn(32, 8, device=device)
    loss = (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
if rank == 0:
    print(f"trained on {size} ranks: loss {loss.item():.4f}")
dist.barrier()
del model  # it holds the group too, and a gloo thread that outlives Python can abort the process
dist.destroy_process_group()
