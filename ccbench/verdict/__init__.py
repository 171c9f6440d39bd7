"""The judge that all commands share. It asks two questions, in order, and the second never softens the first.

Is it healthy?
    rows        every row was measured and checked, and its data was right
    limits      every row meets the limits of its check
    equals      figures that should be equal agree with each other, and each with itself over time
    counters    no error counter rose
    compute     no matrix product under `--load` was wrong
    events      the run did not break
    history     a figure is no worse than in earlier runs; `levels` finds the steps in it

Who is to blame?
    blame       the fault follows a host
    cuts        or it lies between two sets of hosts, at a switch

The answer is an `Assessment`, in `assessment`. `checks` stores one as a suite's row and reads it back, and `advice`
says what to do about its findings. Over several runs, `runs` says which of them count, `overall` gives them one
verdict, and `fleet` gives each host one status. `noise` says what chance explains, and `host_names` which names are
one host.

Nothing here starts a rank or writes a file. docs/verdicts.md explains the rules, with examples.
"""
