# HTTP and HTTPS on one IPv4 and IPv6 address, in front of three ingress
# controllers. Only the edge nodes hold the address.

cluster: ingress
nodes: 3
secret_file: secret

labels:
  "edge-*": {role: edge}

addresses:
  apps:
    ip: [192.0.2.101, "2001:db8::101"]
    where: {role: edge}

x-ingress: &ingress # shared by both balancers
  balance: least-connections
  check: {http: /healthz, port: 10254}
  timeouts: {idle: 1h}

balancers:
  http:
    <<: *ingress
    listen: apps:80
    backends: [192.0.2.21:30080, 192.0.2.22:30080, 192.0.2.23:30080]
  https:
    <<: *ingress
    listen: apps:443
    backends: [192.0.2.21:30443, 192.0.2.22:30443, 192.0.2.23:30443]
