# What drover's nodes need for Services of type LoadBalancer and for backends
# with kubernetes_nodes. The latter alone need only the first rule.
# docs/features/kubernetes-services.md shows how to make a kubeconfig for this account.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: drover
  namespace: kube-system
---
# Kubernetes fills this in with a token that lasts until the Secret is deleted.
apiVersion: v1
kind: Secret
metadata:
  name: drover-token
  namespace: kube-system
  annotations:
    kubernetes.io/service-account.name: drover
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drover-services
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [update]
  # Only for what `kubectl describe service` shows.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drover-services
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: drover-services
subjects:
  - kind: ServiceAccount
    name: drover
    namespace: kube-system
