# All that `drover kube run` may do. It reads no Secret, deletes no pod and
# changes no workload. The daemon's account, from rbac-services.yaml, gets the same.
apiVersion: v1
kind: ServiceAccount
metadata: {name: drover-spread, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: drover-spread}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch] # deletion costs; the policy below allows no other change
  - apiGroups: [""]
    resources: [pods/eviction, events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: drover-spread}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drover-spread}
subjects:
  - {kind: ServiceAccount, name: drover-spread, namespace: kube-system}
  - {kind: ServiceAccount, name: drover, namespace: kube-system}
---
# It is made here because RBAC cannot limit `create` to one name.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: drover-spread, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: drover-spread, namespace: kube-system}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [drover-spread]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: drover-spread, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: drover-spread}
subjects:
  - {kind: ServiceAccount, name: drover-spread, namespace: kube-system}
  - {kind: ServiceAccount, name: drover, namespace: kube-system}
---
# RBAC's `patch` would also let the account change any pod's image or labels.
# This policy narrows it to two annotations. It needs Kubernetes 1.30.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: drover-spread}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
    - name: drover
      expression: request.userInfo.username in ['system:serviceaccount:kube-system:drover-spread', 'system:serviceaccount:kube-system:drover']
  variables:
    - {name: allowed, expression: "['controller.kubernetes.io/pod-deletion-cost', 'drover/deletion-cost']"}
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: after, expression: "object.metadata.?annotations.orValue({})"}
  validations:
    - message: drover may change only a pod's deletion cost
      expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        variables.before.all(key, key in variables.allowed || key in variables.after) &&
        variables.after.all(key, key in variables.allowed || key in variables.before && variables.before[key] == variables.after[key])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: drover-spread}
spec: {policyName: drover-spread, validationActions: [Deny]}
