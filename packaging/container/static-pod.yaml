# drover as a static pod: put this file into /etc/kubernetes/manifests/ on each node,
# and the config and the secret into /etc/drover/. The kubelet starts it without an
# API server, so it can provide the API server's address.
apiVersion: v1
kind: Pod
metadata:
  name: drover
  namespace: kube-system
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  # Above drain_timeout, so that a stop can wait for connections.
  terminationGracePeriodSeconds: 60
  containers:
    - name: drover
      image: localhost/drover:latest # from the Containerfile beside this one
      imagePullPolicy: IfNotPresent
      # Replicas and hooks would run inside this container, and end with it.
      args: [run, --no-exec]
      resources:
        requests: {cpu: 100m, memory: 128Mi} # a cpu limit would pause the election
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
          # The last four let drover run its children as other users.
          add: [NET_ADMIN, NET_RAW, NET_BIND_SERVICE, SYS_NICE, SETUID, SETGID, SETPCAP, KILL]
      volumeMounts:
        - {name: config, mountPath: /etc/drover, readOnly: true}
        - {name: data, mountPath: /var/lib/drover}
  volumes:
    - name: config
      hostPath: {path: /etc/drover, type: Directory}
    - name: data
      hostPath: {path: /var/lib/drover, type: DirectoryOrCreate}
