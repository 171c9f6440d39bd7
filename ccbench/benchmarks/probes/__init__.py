"""What the primitives under a collective cost.

A probe is an entry in `config.probe.PROBES`, which names its cases, and the module of that name here, whose
`measure(bench, **parameters)` gives one case's `Figure`.
"""
