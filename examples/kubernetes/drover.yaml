# A Kubernetes cluster that drover runs. The guide is docs/guides/kubernetes.md.
# Every node gets this same folder. After a change, run "drover apply" on this file.
cluster: k8s
nodes: [198.51.100.11, 198.51.100.12, 198.51.100.13]
secret_file: secret
addresses:
  api: 198.51.100.100 # a free IP in the nodes' subnet
kubernetes:
  api: api
  pool: [198.51.100.110-198.51.100.119] # for Services of type LoadBalancer
dns:
  listen: api:53
  zones: {k8s.internal: {names: {api: api}}}
