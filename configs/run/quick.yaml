# A first look at any machine: every test at three sizes.
#   ccbench --config configs/run/quick.yaml
test: all
size: [1K, 64K, 1M]
iters: 10 # leave it out, and each row runs until its figure is steady
