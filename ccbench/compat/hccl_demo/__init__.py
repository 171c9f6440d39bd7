"""Intel Gaudi's hccl_demo. The drop-in is `flags`, `run`, `view` and `scale_validation`; `importer` reads its logs."""
