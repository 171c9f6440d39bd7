"""One status for every host, from any number of runs on any groups of hosts.

summary    what is kept of a run, so that a year of them fits in memory
equals     holds the runs that nothing has judged to each other
history    each host's runs in order: which symptoms still count, and which a later run or a repair has cleared
blame      the host that the bad groups share
reasons    one host's status in words
status     puts these together
"""
