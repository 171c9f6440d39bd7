"""Importers of the logs of nccl-tests, rccl-tests, hccl_demo and the OSU benchmarks."""
