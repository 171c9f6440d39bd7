"""The one judge. It asks two questions, in order, and the second can never soften the first.

Is it healthy?     rows       every row was measured, checked and right, and meets its limits
                   equals     equal figures agree with each other, and with themselves over time
                   counters   no error counter rose
Who is to blame?   blame      the fault follows a host
                   cuts       or it lies between two sets of hosts, at a switch

`history` and `levels` hold a figure to its past. `assessment` holds the answer; `checks` makes one of a suite's
verdicts, and `overall` one of several runs. `runs` says which runs count, `host_names` which names are one host, and
`noise` what chance explains. `fleet` gives each host one status from runs on many groups. All of it is pure.
"""
