# Three OpenSearch nodes, which keep their documents when a machine is lost.
#
# Each machine needs OpenSearch's minimal distribution in /opt/opensearch, and the
# vm.max_map_count that OpenSearch asks for. It must ask 198.51.100.100 for lab.example.
# That distribution has no logins: whoever reaches ports 9200 and 9300 has the data.

cluster: lab
nodes: [198.51.100.11, 198.51.100.12, 198.51.100.13]
secret_file: secret

addresses:
  front: 198.51.100.100

services:
  search:
    replicas: 3
    majority: node # or zone, once the nodes have that label
    data: true
    command:
      - ./opensearch.sh
      - -Enode.name=${NAME}
      - -Enetwork.host=${ADDRESS}
      - -Ediscovery.seed_hosts=${PEERS}
      - -Ecluster.initial_cluster_manager_nodes=search-0,search-1,search-2
    files: {opensearch.sh: opensearch.sh}
    env:
      OPENSEARCH_HOME: /opt/opensearch
      OPENSEARCH_JAVA_OPTS: -Xms2g -Xmx2g
    ports: {http: 9200, transport: 9300}
    limits: {nofile: 65535}
    # A node opens this port once it has joined. The health of the whole cluster
    # would be no check: it fails on all nodes at once.
    check: {http: "/_cluster/health?local=true"}
    ready_timeout: 10m
    stop_timeout: 2m

balancers:
  search: {listen: front:9200, mode: http, backends: [{service: search, port: http}]}

dns:
  listen: front:53
  zones:
    lab.example:
      names: {opensearch: front}
