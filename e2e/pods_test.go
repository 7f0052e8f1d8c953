package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"drover/internal/lab/podlab"
	"drover/internal/lab/traffic"
)

// podsRig is three machines that run Kubernetes, with one pod of the Deployment web on each.
type podsRig struct {
	*podlab.Lab
	t       *testing.T // of the step
	kube    *podlab.Cluster
	web     netip.AddrPort // the LoadBalancer of web
	witness *podlab.Witness
}

// This follows docs/guides/kubernetes.md with real kubelets. It is one story, since a cluster is
// slow to start, and it runs alone, since it would starve the tests beside it.
func TestPods(t *testing.T) {
	r := &podsRig{Lab: podlab.ForTest(t, binary(), 3)}
	// Each step leaves all three machines running.
	for _, step := range []struct {
		name string
		run  func(*podsRig)
	}{
		{"found", (*podsRig).found},
		{"network", (*podsRig).network},
		{"logs", (*podsRig).logs},
		{"volume and Ingress", (*podsRig).shop},
		{"failover", (*podsRig).failover},
	} {
		passed := t.Run(step.name, func(t *testing.T) {
			r.t = t
			step.run(r)
		})
		if !passed {
			return
		}
	}
}

func (r *podsRig) await(what string, try func() error) {
	r.t.Helper()
	must(r.t, podlab.Await(r.t.Context(), what, try))
}

func (r *podsRig) kubectl(args ...string) string {
	r.t.Helper()
	out, err := r.kube.Kubectl(r.t.Context(), args...)
	must(r.t, err)
	return out
}

// pods waits for so many ready pods of an app.
func (r *podsRig) pods(app string, count int) []corev1.Pod {
	r.t.Helper()
	pods, err := r.kube.AwaitPods(r.t.Context(), "app="+app, count)
	must(r.t, err)
	return pods
}

// fetch waits until a pod's request to a host and port gets an answer that holds want.
func (r *podsRig) fetch(from corev1.Pod, host, port, want string) {
	r.t.Helper()
	r.await(fmt.Sprintf("%s on %s to reach %s", from.Name, from.Spec.NodeName, host), func() error {
		answer, err := r.kube.Kubectl(r.t.Context(), "exec", from.Name, "--",
			"sh", "-c", `printf 'GET / HTTP/1.0\r\n\r\n' | nc -w 5 "$0" "$1"`, host, port)
		if err == nil && !strings.Contains(answer, want) {
			return fmt.Errorf("the answer lacks %q: %q", want, answer)
		}
		return err
	})
}

// answeredBy waits until the LoadBalancer has passed the client's requests to each of the pods, with no failure between them.
func (r *podsRig) answeredBy(pods []corev1.Pod) {
	r.t.Helper()
	client := traffic.Client{From: r.Client, To: r.web, Timeout: 10 * time.Second}
	r.await("an answer from each pod", func() error {
		silent := slices.Clone(pods)
		for range 10 * len(pods) {
			answer, err := client.Get()
			if err != nil {
				return err
			}
			silent = slices.DeleteFunc(silent, func(p corev1.Pod) bool { return p.Name == answer.Backend })
		}
		if len(silent) > 0 {
			return fmt.Errorf("%s has given none", silent[0].Name)
		}
		return nil
	})
}

func (r *podsRig) found() {
	ctx := r.t.Context()
	var err error
	r.kube, err = r.Found(ctx, func(config string) string { return config + relaxed }, r.Machines...)
	must(r.t, err)
	must(r.t, r.kube.AwaitNodes(ctx, 3))
	r.web, err = r.kube.Deploy(ctx, "web", 3)
	must(r.t, err)
	r.answeredBy(r.pods("web", 3))
	must(r.t, r.AwaitServices(ctx))
	r.await("a doctor that finds no problem", func() error {
		_, err := r.Machines[0].Run(ctx, "drover", "doctor")
		return err
	})
	r.witness, err = r.NewWitness(ctx)
	must(r.t, err)
}

func (r *podsRig) network() {
	pods := r.pods("web", 3)
	for i, from := range pods {
		to := pods[(i+1)%len(pods)]
		if from.Spec.NodeName == to.Spec.NodeName {
			r.t.Fatalf("%s and %s are both on %s", from.Name, to.Name, to.Spec.NodeName)
		}
		r.fetch(from, to.Status.PodIP, "8080", to.Name+" "+from.Status.PodIP+"\n")
		r.fetch(from, "web", "80", "web-")
		r.fetch(from, r.web.Addr().String(), "80", "web-")
		r.fetch(from, "kubernetes.default.svc.cluster.local", "443", "HTTP request to an HTTPS server")
	}
}

func (r *podsRig) logs() {
	for _, pod := range r.pods("web", 3) {
		r.await("the log of "+pod.Name, func() error {
			log, err := r.kube.Kubectl(r.t.Context(), "logs", pod.Name)
			if err == nil && log != pod.Name+" serves\n" {
				return fmt.Errorf("it is %q", log)
			}
			return err
		})
	}
}

// The holder is cut off, and all of drover there is killed: the worst case for a pod that must not run twice.
// Then it loses power. Kubernetes by itself would take longer than the lab's patience to replace a pod.
func (r *podsRig) failover() {
	ctx := r.t.Context()
	dead, err := r.Holder(ctx, r.web.Addr())
	must(r.t, err)
	must(r.t, r.witness.Settle(ctx, dead, "web", "db"))
	must(r.t, dead.Block())
	must(r.t, dead.SignalAll(ctx, "drover", syscall.SIGKILL))
	must(r.t, r.witness.AwaitElsewhere(ctx, "web", dead))
	must(r.t, r.witness.AwaitElsewhere(ctx, "db", dead))
	must(r.t, r.witness.Verify())
	must(r.t, dead.PowerOff())
	pods := r.pods("web", 3)
	r.answeredBy(pods)
	r.fetch(pods[0], "web", "80", "web-")

	must(r.t, dead.Unblock())
	must(r.t, dead.PowerOn(ctx))
	must(r.t, r.kube.AwaitNodes(ctx, 3))
	r.kubectl("run", "back", "--labels=app=back", "--image="+podlab.AppImage,
		fmt.Sprintf(`--overrides={"spec": {"nodeSelector": {"kubernetes.io/hostname": %q}}}`, dead.Name))
	r.fetch(r.pods("back", 1)[0], "web", "80", "web-")
	must(r.t, r.witness.Verify())
}
