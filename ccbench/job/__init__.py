"""Starts the ranks and watches them.

Each rank is two processes. The supervisor touches no device, so it can still answer when its worker hangs in a driver.

- `launchers` finds out which rank this process is, and `launch` starts the ranks where no launcher did.
- `supervisor` is a rank's first process. Supervisors exchange `messages` with rank 0's, which has the `hub`. When a run
  breaks, `culprit` works out who broke it. Rank 0's `recorder` writes the results and has them judged.
- `worker` is the process that measures. It shows its `progress`, and agrees with the others through `control`.
- A command's controller may choose further stages, and may go on after one has failed: see `stage`. `mpirun` lets each
  new set of workers start MPI, and `subset` runs a stage on some of the hosts.
- `handover` starts the user's job after `preflight`. `in_group` and `within_budget` serve the Python API, which runs
  inside a job that we did not launch.
"""
