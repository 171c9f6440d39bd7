"""`ccbench accept`: a suite of checks, judged as it runs or from stored runs, by the same code."""
