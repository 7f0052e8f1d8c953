package e2e

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"drover/internal/kube/volumes"
	"drover/internal/lab/podlab"
)

// podsZone is the zone that `drover init` writes.
const podsZone = "drover.internal"

// shopObjects are one pod that is not root, with a claim and an Ingress that both name no class.
const shopObjects = `
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: shop}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 2000}
      terminationGracePeriodSeconds: 2
      volumes: [{name: data, persistentVolumeClaim: {claimName: shop}}]
      containers:
        - name: shop
          image: ` + podlab.AppImage + `
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
          volumeMounts: [{name: data, mountPath: /data}]
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec: {selector: {app: shop}, ports: [{name: http, port: 80, targetPort: 8080}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: shop}
spec:
  rules:
    - host: shop.` + podsZone + `
      http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: shop, port: {name: http}}}}]}
`

func (r *podsRig) shop() {
	ctx := r.t.Context()
	must(r.t, r.kube.Apply(ctx, shopObjects))
	first := r.pods("shop", 1)[0]
	says(r.t, r.kubectl("exec", first.Name, "--", "sh", "-c", "echo kept >/data/file && ls -ln /data/file"), " 1000 ", " 2000 ")
	r.kubectl("delete", "pod", first.Name)
	second := r.pods("shop", 1)[0]
	says(r.t, r.kubectl("exec", second.Name, "--", "cat", "/data/file"), "kept")
	r.await("a pod to reach the Ingress by its name", func() error {
		answer, err := r.kube.Kubectl(ctx, "exec", "deployment/web", "--", "wget", "-qO-", "http://shop."+podsZone+"/")
		if err == nil && !strings.HasPrefix(answer, second.Name) {
			return fmt.Errorf("the answer is %q", answer)
		}
		return err
	})

	folder := path.Join(volumes.Folder, r.kubectl("get", "pvc", "shop", "-o", "jsonpath={.spec.volumeName}"))
	keepers := func() (names []string) {
		for _, m := range r.Machines {
			if _, err := m.Run(ctx, "test", "-e", folder); err == nil {
				names = append(names, m.Name)
			}
		}
		return names
	}
	if names := keepers(); !slices.Equal(names, []string{first.Spec.NodeName}) {
		r.t.Errorf("the pod is on %s, and its folder on %v", first.Spec.NodeName, names)
	}
	r.kubectl("delete", "--wait=false", "deployment,service,ingress,pvc", "shop")
	r.await("the end of the volume", func() error {
		if names := keepers(); len(names) > 0 {
			return fmt.Errorf("it is on %v", names)
		}
		return nil
	})
}
