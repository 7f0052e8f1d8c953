# What `ingress: on` needs in a cluster that drover does not run, beside rbac-services.yaml.
# drover asks only for Secrets of the type kubernetes.io/tls, but RBAC cannot say so: this
# lets its account read every Secret of the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: drover-ingress}
rules:
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, ingressclasses]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: drover-ingress}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drover-ingress}
subjects:
  - {kind: ServiceAccount, namespace: kube-system, name: drover}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: drover}
spec: {controller: drover/ingress}
