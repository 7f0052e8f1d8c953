# The Kubernetes API on a floating address, for three control-plane nodes that
# run drover beside kube-apiserver.

cluster: k8s
nodes: [192.0.2.11, 192.0.2.12, 192.0.2.13]
secret_file: secret
network: 192.0.2.0/24 # not the pod network

addresses:
  api: 192.0.2.100

balancers:
  api:
    # Port 6443 is shared with kube-apiserver, which binds every address.
    listen: [api:6443, 127.0.0.1:7443]
    backends:
      - {nodes: all, port: 6443}
    check: {https: /readyz}
