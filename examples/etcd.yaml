# Three members of a replicated server, of which no zone ever has a majority.
# It is Debian's etcd-server, which has nothing to do with drover's own store.
# The members find each other by name, so the nodes must ask 198.51.100.100 for
# lab.example.
#
# To replace a machine that is gone for good, such as n3 with etcd-2 on it, run
# `drover forget n3`, start a blank machine in its zone, and run
# `drover abandon etcd-2`. The new member gets the data from the other two.

cluster: lab
nodes: [198.51.100.11, 198.51.100.12, 198.51.100.13]
secret_file: secret

labels:
  n1: {zone: a}
  n2: {zone: b}
  n3: {zone: c}

addresses:
  front: 198.51.100.100

services:
  etcd:
    replicas: 3
    majority: zone
    data: true
    command:
      - sh
      - -ec
      - |
        cd "$DROVER_DATA_DIR"
        export ETCDCTL_COMMAND_TIMEOUT=3s
        others=$(echo "$DROVER_PEERS" | tr , '\n' | grep -Fxv "$DROVER_HOST" | sed 's/$/:2379/' | paste -sd,)
        # A member that has lost its data must not come back under its old ID.
        if [ ! -e joined ] && etcdctl --endpoints="$others" endpoint health; then
          url=http://$DROVER_HOST:2380
          members=$(etcdctl --endpoints="$others" member list)
          for id in $(echo "$members" | grep -F " $url," | cut -d, -f1); do
            etcdctl --endpoints="$others" member remove "$id"
          done
          rm -rf member
          etcdctl --endpoints="$others" member add "$DROVER_NAME" --peer-urls="$url"
          export ETCD_INITIAL_CLUSTER_STATE=existing
        fi
        (until etcdctl --endpoints="$DROVER_ADDRESS:2379" endpoint health 2>/dev/null; do sleep 1; done; touch joined) &
        exec etcd "$@"
      - etcd
      - --name=${NAME}
      - --data-dir=${DATA_DIR}
      - --listen-client-urls=http://${ADDRESS}:${PORT_CLIENT}
      - --advertise-client-urls=http://${HOST}:${PORT_CLIENT}
      - --listen-peer-urls=http://${ADDRESS}:${PORT_PEER}
      - --initial-advertise-peer-urls=http://${HOST}:${PORT_PEER}
      - --initial-cluster=etcd-0=http://0.etcd.lab.example:2380,etcd-1=http://1.etcd.lab.example:2380,etcd-2=http://2.etcd.lab.example:2380
    ports: {client: 2379, peer: 2380}
    check: {http: /health} # passes only with a quorum
    drain_timeout: 2s # its clients never hang up, and reconnect by themselves

balancers:
  etcd: {listen: front:2379, backends: [{service: etcd}]}

dns:
  listen: front:53
  zones:
    lab.example:
      names: {db: front}
