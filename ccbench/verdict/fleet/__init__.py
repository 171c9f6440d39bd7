"""One status for every host, from any number of runs on any groups of hosts.

summary    what is kept of a run, so that a year of them fits in memory
equals     holds the runs that nothing has judged to each other
history    each host's runs in order: which symptoms still stand, and which a later run or a repair has ended
blame      the host that the bad groups share
status     puts these together
"""
