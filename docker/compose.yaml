# A lab of two nodes with two CPU ranks each. From the checkout's root:
#   make image && mkdir -p results && LAB_UID=$(id -u) docker compose -f docker/compose.yaml up
name: ccbench-lab

x-node: &node
  image: ${IMAGE:-ccbench:cpu}
  pull_policy: never
  user: "${LAB_UID:-1000}"
  init: true
  ulimits:
    memlock: -1 # RDMA pins its buffers
  command: [run-suite, "${SUITE:-smoke}"]
  volumes:
    - type: bind
      source: ../results
      target: /results
      bind:
        create_host_path: false # Docker would make it root's

x-job: &job
  PET_NNODES: "2"
  PET_NPROC_PER_NODE: "2"
  PET_MASTER_ADDR: node0
  GLOO_SOCKET_IFNAME: eth0

services:
  node0:
    <<: *node
    hostname: node0
    environment:
      <<: *job
      PET_NODE_RANK: "0"
  node1:
    <<: *node
    hostname: node1
    environment:
      <<: *job
      PET_NODE_RANK: "1"
