"""A small but real training job that leaves its traces. Start it as every rank, with RANK and WORLD_SIZE set.

    python -m tests.support.training_job fsdp FOLDER --width 1024 --late 1=0.3

FOLDER gets profiler/, dump/ (the flight recorder's pickle) and dump-json/, each with a file for every rank. The
dumps also hold the calls that came before the profiled steps.
"""

import argparse
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

LAYERS = 3


def model_of(width, device):
    torch.manual_seed(0)
    pair = lambda: nn.Sequential(nn.Linear(width, width, bias=False), nn.Linear(width, width, bias=False))  # noqa: E731
    return nn.Sequential(*(pair() for _ in range(LAYERS))).to(device)


def training(model, args, device):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, foreach=False)
    batch = torch.randn(args.batch, args.width, device=device)

    def step():
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def sharded(model, mesh):
    try:
        from torch.distributed.fsdp import fully_shard
    except ImportError:
        from torch.distributed._composable.fsdp import fully_shard
    for block in model:
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def ddp(args, device):
    model = model_of(args.width, device)
    return training(nn.parallel.DistributedDataParallel(model, bucket_cap_mb=args.bucket_mb), args, device)


def fsdp(args, device):
    mesh = dist.device_mesh.init_device_mesh(device.type, (dist.get_world_size(),))
    return training(sharded(model_of(args.width, device), mesh), args, device)


def tp_dp(args, device):
    """Tensor parallel in pairs of neighbours, and FSDP across the pairs."""
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    mesh = dist.device_mesh.init_device_mesh(device.type, (dist.get_world_size() // 2, 2), mesh_dim_names=("dp", "tp"))
    model = model_of(args.width, device)
    for block in model:
        parallelize_module(block, mesh["tp"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
    return training(sharded(model, mesh["dp"]), args, device)


def mixed(args, device):
    """No model: one call of every kind, with a pipeline's sends and an expert layer's uneven all_to_all."""
    rank, size, width = dist.get_rank(), dist.get_world_size(), args.width
    ones = lambda count, dtype=torch.float32: torch.ones(count, dtype=dtype, device=device)  # noqa: E731
    sends, recvs = [(peer + 1) * width for peer in range(size)], [(rank + 1) * width] * size

    def step():
        dist.all_reduce(ones(width, torch.bfloat16))
        dist.all_gather([ones(2 * width) for _ in range(size)], ones(2 * width))
        dist.all_gather_into_tensor(ones(3 * width * size), ones(3 * width))
        dist.reduce_scatter_tensor(ones(4 * width), ones(4 * width * size))
        dist.broadcast(ones(5 * width, torch.int64), 0)
        dist.reduce(ones(6 * width), 0)
        dist.gather(ones(7 * width), [ones(7 * width) for _ in range(size)] if rank == 0 else None, 0)
        dist.scatter(ones(8 * width), [ones(8 * width) for _ in range(size)] if rank == 0 else None, 0)
        dist.all_to_all_single(ones(9 * width * size), ones(9 * width * size))
        dist.all_to_all_single(ones(sum(recvs)), ones(sum(sends)), recvs, sends)
        if rank:
            dist.recv(ones(10 * width), rank - 1)
        if rank + 1 < size:
            dist.send(ones(10 * width), rank + 1)
        dist.barrier()

    return step


def pipeline(args, device):
    """No model: activations go down the ranks and gradients back up, in batches as torch's pipelining sends them."""
    rank, size = dist.get_rank(), dist.get_world_size()
    forward, backward = (torch.ones(count * args.width, device=device) for count in (args.batch, 2 * args.batch))

    def batch(*transfers):
        if posts := [dist.P2POp(way, data, peer) for way, data, peer in transfers if 0 <= peer < size]:
            for work in dist.batch_isend_irecv(posts):
                work.wait()

    def step():
        batch((dist.isend, backward, rank - 1), (dist.irecv, forward, rank - 1))
        batch((dist.isend, forward, rank + 1), (dist.irecv, backward, rank + 1))
        dist.all_reduce(torch.ones(4, device=device))

    return step


def dump(folder, rank, backend):
    core = torch._C._distributed_c10d
    name = "_dump_nccl_trace" if backend == "nccl" else "_dump_fr_trace"
    for kind, function, suffix in (("dump", name, ""), ("dump-json", f"{name}_json", ".json")):
        if hasattr(core, function):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            (folder / kind / f"trace_{rank}{suffix}").write_bytes(getattr(core, function)())


def hang(args, folder, rank):
    """One rank skips an all_reduce or makes another call. The others dump while they wait for it."""
    culprit, _, how = args.hang.partition("=")
    data = torch.ones(64, device="cuda" if args.backend == "nccl" else "cpu")
    if rank != int(culprit):
        dist.all_reduce(data, async_op=True)
    elif how != "absent":
        # gloo aborts where sizes differ, so this call goes unanswered for another reason: it is of another kind.
        dist.broadcast(data, (rank + 1) % dist.get_world_size(), async_op=True)
    time.sleep(0.5)
    dump(folder, rank, args.backend)
    while len(list((folder / "dump-json").iterdir())) < dist.get_world_size():
        time.sleep(0.1)
    time.sleep(0.3)
    os._exit(0)


def main():
    jobs = {job.__name__: job for job in (ddp, fsdp, tp_dp, mixed, pipeline)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "jobs",
        help=f"comma-separated, of {', '.join(jobs)}; several get a subfolder each, so write ddp.1,ddp.2 to repeat one",
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--backend", default="gloo")
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--bucket-mb", type=float, default=25)
    parser.add_argument("--late", default="", metavar="RANK=SECONDS", help="this rank sleeps before each step")
    parser.add_argument("--hang", metavar="RANK=absent|mismatched")
    args = parser.parse_args()
    device = torch.device("cuda:0" if args.backend == "nccl" else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    on_gpu = {"device_id": device} if device.type == "cuda" else {}
    dist.init_process_group(args.backend, **on_gpu)
    rank, (late, _, late_s) = dist.get_rank(), args.late.partition("=")
    activities = [torch.profiler.ProfilerActivity.CPU, *([torch.profiler.ProfilerActivity.CUDA] if on_gpu else [])]
    drain = torch.cuda.synchronize if on_gpu else lambda: None
    for name in args.jobs.split(","):
        folder = args.folder / name if "," in args.jobs else args.folder
        step = jobs[name.partition(".")[0]](args, device)
        for _ in range(2):  # DDP rebuilds its buckets in the second
            step()
        drain()
        with torch.profiler.profile(activities=activities, record_shapes=True) as profile:
            dist.barrier()  # the profiler takes its time to start
            for _ in range(args.steps):
                time.sleep(float(late_s) if late == str(rank) else 0)
                step()
            drain()
        (folder / "profiler").mkdir(parents=True, exist_ok=True)
        profile.export_chrome_trace(str(folder / "profiler" / f"rank{rank}.json"))
        if args.hang and args.jobs.endswith(name):
            hang(args, folder, rank)
        time.sleep(0.5 if on_gpu else 0)  # torch's watchdog fills in the durations
        dump(folder, rank, args.backend)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
