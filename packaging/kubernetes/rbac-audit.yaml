# All that `drover kube audit` needs.
apiVersion: v1
kind: ServiceAccount
metadata: {name: drover-audit, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: drover-audit}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: drover-audit}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drover-audit}
subjects: [{kind: ServiceAccount, name: drover-audit, namespace: kube-system}]
