# Every node alone, all at once, with a row for each: a slow node stands out in one launch.
#   srun ccbench --config configs/run/each-node.yaml
test: all_reduce
size: 1G
split: node # or rail, for the network between like-numbered devices
