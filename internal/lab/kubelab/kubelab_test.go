package kubelab_test

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"drover/internal/lab/kubelab"
	"drover/internal/lab/labtest"
)

const manifest = `
apiVersion: v1
kind: ServiceAccount
metadata: {name: nobody}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: web}]}
`

func TestPodsComeAndGoWithoutKubelets(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx := t.Context()
	c := kubelab.ForTest(t, labtest.New(t).AddHost("plane"), kubelab.Options{Controllers: true, Scheduler: true})
	defer c.RunKubelets()()
	check(c.AddNode(ctx, kubelab.Node("w1", nil, c.Host.IP())))
	check(c.Apply(ctx, manifest))
	labtest.Eventually(t, "two ready pods", func() bool {
		var web appsv1.Deployment
		return c.Get(ctx, "/apis/apps/v1/namespaces/default/deployments/web", &web) == nil && web.Status.ReadyReplicas == 2
	})
	_, err := c.Kubectl(ctx, "scale", "deployment/web", "--replicas=0")
	check(err)
	labtest.Eventually(t, "no pod", func() bool {
		var pods corev1.PodList
		return c.Get(ctx, "/api/v1/pods", &pods) == nil && len(pods.Items) == 0
	})
	check(c.SetNodeReady(ctx, "w1", false))

	nobody, err := c.ServiceAccount(ctx, "default", "nobody")
	check(err)
	c.StopAPIServer()
	check(c.StartAPIServer(ctx))
	if err := nobody.Get(ctx, "/api/v1/nodes", nil); !apierrors.IsForbidden(err) {
		t.Errorf("an account without rights lists the nodes: got %v, want a refusal", err)
	}
}
