# Three Elasticsearch nodes, never two on one machine.
#
# NOT RUN: `drover check` accepts this file, but no test starts Elasticsearch.
#
# The machines need Podman or Docker and the vm.max_map_count that Elasticsearch
# asks for, and must ask 198.51.100.100 for lab.example.

cluster: lab
nodes: [198.51.100.11, 198.51.100.12, 198.51.100.13]
secret_file: secret

addresses:
  front: 198.51.100.100

services:
  search:
    replicas: 3
    max_per: {node: 1}
    majority: node # or zone, once the nodes have that label
    data: true
    image: elasticsearch:8.15.0
    ports: {http: 9200, transport: 9300}
    env:
      cluster.name: search
      node.name: "${NAME}"
      network.host: "${ADDRESS}"
      discovery.seed_hosts: "${PEERS}"
      cluster.initial_master_nodes: search-0,search-1,search-2 # remove it once the cluster has formed
      xpack.security.enabled: "false" # only on a network that you trust
    volumes: ["${DATA_DIR}:/usr/share/elasticsearch/data:z"]
    resources: {cpu: 2, memory: 4GiB}
    check: {http: "/_cluster/health?wait_for_status=yellow&timeout=1s"}
    ready_timeout: 10m
    stop_timeout: 2m

balancers:
  search: {listen: front:9200, backends: [{service: search, port: http}]}

dns:
  listen: front:53
  zones:
    lab.example:
      names: {es: front}
