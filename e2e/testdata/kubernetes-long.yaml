# A whole Kubernetes control plane: its three programs run as services on every
# node, and drover's store is their etcd. The guide is docs/guides/kubernetes.md.
#
# Every node gets this same file. After a change, run "drover check" on it.

cluster: k8s
nodes: [198.51.100.11, 198.51.100.12, 198.51.100.13] # the machines that run drover
secret_file: secret
#network: 192.0.2.0/24 # where nodes talk, if they have several networks

# How long connections stay with a former holder after "drover move". Watches and
# kubelets never hang up, so a holder that is stopped waits this long too.
drain_timeout: 5m

addresses:
  api: 198.51.100.100 # a free IP in the nodes' subnet

dns:
  listen: api:53
  zones:
    k8s.internal: # also answers each drover node's name
      names:
        api: api
  #forward: {.: [192.0.2.1]} # for machines that have no other name server

x-ready: &ready
  https: /readyz
  host: kubernetes
  ca: pki/ca.crt
  cert: pki/check.crt
  key: pki/check.key

balancers:
  api:
    # Port 6443 is shared with kube-apiserver. The controller manager and the
    # scheduler use port 7443.
    listen: [api:6443, 127.0.0.1:7443]
    backends: [{service: apiserver}]
    balance: least-connections
    check:
      <<: *ready
      # A dead server's clients are cut off, and so reconnect, within 2 s.
      interval: 500ms
      timeout: 750ms

services:
  apiserver:
    replicas: all
    command:
      - kube-apiserver
      - --advertise-address=${ADDRESS}
      - --secure-port=${PORT}
      - --service-cluster-ip-range=10.96.0.0/16
      - --etcd-servers=https://127.0.0.1:7644
      - --etcd-cafile=etcd/ca.crt
      - --etcd-certfile=etcd/client.crt
      - --etcd-keyfile=etcd/client.key
      - --tls-cert-file=apiserver.crt
      - --tls-private-key-file=apiserver.key
      - --client-ca-file=ca.crt
      - --authorization-mode=Node,RBAC
      - --enable-admission-plugins=NodeRestriction
      - --enable-bootstrap-token-auth
      - --allow-privileged
      - --kubelet-client-certificate=apiserver-kubelet-client.crt
      - --kubelet-client-key=apiserver-kubelet-client.key
      - --kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname
      - --service-account-issuer=https://kubernetes.default.svc.cluster.local
      - --service-account-key-file=sa.pub
      - --service-account-signing-key-file=sa.key
      - --requestheader-client-ca-file=front-proxy-ca.crt
      - --requestheader-allowed-names=front-proxy-client
      - --requestheader-username-headers=X-Remote-User
      - --requestheader-group-headers=X-Remote-Group
      - --requestheader-extra-headers-prefix=X-Remote-Extra-
      - --proxy-client-cert-file=front-proxy-client.crt
      - --proxy-client-key-file=front-proxy-client.key
      - --enable-aggregator-routing # these nodes have no kube-proxy
      - --shutdown-delay-duration=2s # for the workers' kube-proxy to hear of it
      - --shutdown-watch-termination-grace-period=1s # else watches hold it up for a minute
    port: 6443
    store_credentials: etcd # the folder in which it finds them
    check: *ready
    drain_timeout: 1s # its clients never hang up, and it sends them on by itself
    stop_timeout: 70s # a request may take a minute
    files:
      ca.crt: pki/ca.crt
      apiserver.crt: pki/apiserver.crt
      apiserver.key: pki/apiserver.key
      apiserver-kubelet-client.crt: pki/apiserver-kubelet-client.crt
      apiserver-kubelet-client.key: pki/apiserver-kubelet-client.key
      front-proxy-ca.crt: pki/front-proxy-ca.crt
      front-proxy-client.crt: pki/front-proxy-client.crt
      front-proxy-client.key: pki/front-proxy-client.key
      sa.key: pki/sa.key
      sa.pub: pki/sa.pub

  # These two each elect a leader through the API; the other copies stand by.
  controller-manager:
    replicas: all
    command:
      - kube-controller-manager
      - --kubeconfig=controller-manager.conf
      - --authentication-kubeconfig=controller-manager.conf
      - --authorization-kubeconfig=controller-manager.conf
      - --authentication-skip-lookup # else it exits while the API is starting
      - --client-ca-file=ca.crt
      - --secure-port=${PORT}
      - --controllers=*,bootstrapsigner,tokencleaner
      - --use-service-account-credentials
      - --service-account-private-key-file=sa.key
      - --root-ca-file=ca.crt
      - --cluster-signing-cert-file=ca.crt
      - --cluster-signing-key-file=ca.key
      - --allocate-node-cidrs
      - --cluster-cidr=10.244.0.0/16
      - --service-cluster-ip-range=10.96.0.0/16
      - --flex-volume-plugin-dir=${DATA_DIR}
    port: 10257
    check: {https: /healthz, interval: 2s}
    files:
      controller-manager.conf: pki/controller-manager.conf
      ca.crt: pki/ca.crt
      ca.key: pki/ca.key
      sa.key: pki/sa.key

  scheduler:
    replicas: all
    command:
      - kube-scheduler
      - --kubeconfig=scheduler.conf
      - --authentication-kubeconfig=scheduler.conf
      - --authorization-kubeconfig=scheduler.conf
      - --authentication-skip-lookup
      - --client-ca-file=ca.crt
      - --secure-port=${PORT}
    port: 10259
    check: {https: /healthz, interval: 2s}
    files:
      scheduler.conf: pki/scheduler.conf
      ca.crt: pki/ca.crt
