"""`ccbench fleet`: reads the runs and the lists of hosts, and shows what `verdict.fleet` makes of them."""
