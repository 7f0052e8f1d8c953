# `drover kube run` in the cluster: one active copy and one standing by. Apply
# rbac-spread.yaml first, and set the image to one built from Containerfile.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: drover-spread
  namespace: kube-system
  labels: {app.kubernetes.io/name: drover-spread}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: drover-spread}
  template:
    metadata:
      labels: {app.kubernetes.io/name: drover-spread}
    spec:
      serviceAccountName: drover-spread
      nodeSelector: {kubernetes.io/os: linux}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: drover-spread}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: drover
          image: registry.example/drover
          args: [kube, run, --log-format=json]
          resources:
            requests: {cpu: 10m, memory: 64Mi} # the active copy's memory grows with the cluster's pods
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
