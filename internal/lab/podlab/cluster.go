package podlab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"drover/internal/api"
	"drover/internal/lab/kubelab"
	"drover/internal/lab/traffic"
	"drover/internal/phrase"
)

// Where the manual keeps a cluster's files.
const (
	ConfigDir  = "/etc/drover"
	ConfigFile = ConfigDir + "/drover.yaml"
)

// The last bytes of the cluster's floating addresses.
const (
	apiNumber       = 100
	firstPoolNumber = 110
	lastPoolNumber  = 119
)

// Cluster is Kubernetes as its administrator sees it from the lab's client.
type Cluster struct{ *kubelab.Client }

// Found does what the manual says: `drover init` on the first machine, a copy of the
// folder to the others, and `drover run` on each. It passes the config through edit,
// unless that is nil, and does not wait for the cluster.
func (l *Lab) Found(ctx context.Context, edit func(config string) string, machines ...*Machine) (*Cluster, error) {
	first := machines[0]
	ips := phrase.Each(machines, func(m *Machine) string { return m.IP().String() })
	err := first.do(ctx, "drover", "init", ConfigDir, "--preset", "kubernetes", "--nodes", strings.Join(ips, ","),
		"--address", l.LAN.Addr(apiNumber).String(), "--pool", fmt.Sprint(l.LAN.Addr(firstPoolNumber), "-", l.LAN.Addr(lastPoolNumber)))
	if err == nil && edit != nil {
		err = first.Edit(ctx, ConfigFile, edit)
	}
	if err != nil {
		return nil, err
	}
	if err := Each(machines[1:], func(m *Machine) error { return first.CopyTo(ctx, m, ConfigDir) }); err != nil {
		return nil, err
	}
	if err := Each(machines, (*Machine).StartDrover); err != nil {
		return nil, err
	}
	return l.Connect(ctx, first, ConfigDir+"/pki/admin.conf")
}

// Connect takes a kubeconfig from a machine to the client.
func (l *Lab) Connect(ctx context.Context, m *Machine, kubeconfig string) (*Cluster, error) {
	text, err := m.ReadFile(ctx, kubeconfig)
	if err != nil {
		return nil, err
	}
	file := filepath.Join(l.Client.Dir(), filepath.Base(kubeconfig))
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		return nil, err
	}
	client, err := kubelab.Connect(l.Client, file)
	if err != nil {
		return nil, err
	}
	l.cluster = &Cluster{client}
	return l.cluster, nil
}

// Edit passes one of the machine's files through edit.
func (m *Machine) Edit(ctx context.Context, path string, edit func(text string) string) error {
	text, err := m.ReadFile(ctx, path)
	if err != nil {
		return err
	}
	return m.WriteFile(ctx, path, edit(text))
}

// AwaitServices waits until every machine runs the present version of each service.
func (l *Lab) AwaitServices(ctx context.Context) error {
	return Await(ctx, "the services", func() error {
		status, err := l.Machines[0].Status(ctx)
		if err != nil {
			return err
		}
		if len(status.Services) == 0 {
			return errors.New("no service is known")
		}
		for _, s := range status.Services {
			if s.State != api.ServiceSteady || s.Ready != len(l.Machines) {
				return fmt.Errorf("%s is %s: %+v", s.Name, s.State, s.Replicas)
			}
		}
		return nil
	})
}

// Holder waits until one machine has a floating address.
func (l *Lab) Holder(ctx context.Context, ip netip.Addr) (holder *Machine, err error) {
	err = Await(ctx, "one holder of "+ip.String(), func() error {
		hosts, err := l.Holders(ip)
		if err != nil || len(hosts) != 1 {
			return errors.Join(err, fmt.Errorf("there are %v", hosts))
		}
		holder = l.Machines[slices.IndexFunc(l.Machines, func(m *Machine) bool { return m.Host == hosts[0] })]
		return nil
	})
	return holder, err
}

// Status is the cluster as the machine's drover sees it.
func (m *Machine) Status(ctx context.Context) (status api.Status, err error) {
	text, err := m.Run(ctx, "drover", "status", "--json")
	if err == nil {
		err = json.Unmarshal([]byte(text), &status)
	}
	return status, err
}

// DNSPods selects the pods of the cluster's name server.
const DNSPods = "k8s-app=kube-dns"

// AwaitDNS waits until a pod of AppImage can look a Service of the default namespace up.
func (c *Cluster) AwaitDNS(ctx context.Context, pod, service string) error {
	return Await(ctx, "DNS in "+pod, func() error {
		_, err := c.Kubectl(ctx, "exec", pod, "--", "nslookup", "-type=a", service+".default.svc.cluster.local")
		return err
	})
}

// AwaitNodes waits until at least so many nodes are ready and have no taint.
func (c *Cluster) AwaitNodes(ctx context.Context, count int) error {
	return Await(ctx, phrase.Count(count, "ready node"), func() error {
		var nodes corev1.NodeList
		if err := c.Get(ctx, "/api/v1/nodes", &nodes); err != nil {
			return err
		}
		var ready []string
		for _, n := range nodes.Items {
			if len(n.Spec.Taints) == 0 && slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
				return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
			}) {
				ready = append(ready, n.Name)
			}
		}
		if len(ready) < count {
			return fmt.Errorf("of %d, these are ready: %v", len(nodes.Items), ready)
		}
		return nil
	})
}

// Pods lists the ready pods that a label selector matches, in all namespaces. It leaves out those that are being deleted.
func (c *Cluster) Pods(ctx context.Context, selector string) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := c.Get(ctx, "/api/v1/pods?labelSelector="+url.QueryEscape(selector), &pods)
	return slices.DeleteFunc(pods.Items, func(p corev1.Pod) bool { return p.DeletionTimestamp != nil || !holds(p, corev1.PodReady) }), err
}

func holds(pod corev1.Pod, condition corev1.PodConditionType) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == condition && c.Status == corev1.ConditionTrue })
}

// AwaitPods waits until Pods lists so many.
func (c *Cluster) AwaitPods(ctx context.Context, selector string, count int) (pods []corev1.Pod, err error) {
	err = Await(ctx, fmt.Sprintf("%d ready pods with %s", count, selector), func() error {
		pods, err = c.Pods(ctx, selector)
		if err == nil && len(pods) != count {
			return fmt.Errorf("there are %d", len(pods))
		}
		return err
	})
	return pods, err
}

// As a real application should, a pod serves on for a moment after it has been told to stop.
const deployment = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  replicas: %[2]d
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      containers:
        - name: app
          image: %[3]s
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1, timeoutSeconds: 10}
          lifecycle: {preStop: {sleep: {seconds: 5}}}
      topologySpreadConstraints:
        - labelSelector: {matchLabels: {app: %[1]s}}
          topologyKey: kubernetes.io/hostname
          maxSkew: 1
          nodeTaintsPolicy: Honor
          whenUnsatisfiable: DoNotSchedule
---
apiVersion: v1
kind: Service
metadata: {name: %[1]s}
spec:
  type: LoadBalancer
  selector: {app: %[1]s}
  ports: [{port: 80, targetPort: 8080}]
`

// Deploy runs AppImage as a Deployment behind a LoadBalancer, with the label app=NAME.
// It returns the address once all pods are ready and the client has had an answer.
func (c *Cluster) Deploy(ctx context.Context, name string, replicas int) (address netip.AddrPort, err error) {
	err = Await(ctx, "the API to take "+name, func() error { return c.Apply(ctx, fmt.Sprintf(deployment, name, replicas, AppImage)) })
	if err != nil {
		return address, err
	}
	if _, err := c.AwaitPods(ctx, "app="+name, replicas); err != nil {
		return address, err
	}
	err = Await(ctx, "an answer from "+name, func() error {
		address, err = c.loadBalancer(ctx, name)
		if err == nil {
			_, err = traffic.Client{From: c.Host, To: address, Timeout: 2 * time.Second}.Get()
		}
		return err
	})
	return address, err
}

func (c *Cluster) loadBalancer(ctx context.Context, name string) (netip.AddrPort, error) {
	return c.shownAddress(ctx, "/api/v1/namespaces/default/services/"+name)
}

// IngressAddress is where an Ingress of the default namespace takes plain requests.
func (c *Cluster) IngressAddress(ctx context.Context, name string) (netip.AddrPort, error) {
	return c.shownAddress(ctx, "/apis/networking.k8s.io/v1/namespaces/default/ingresses/"+name)
}

// shownAddress reads the status of a Service or an Ingress, which have one form.
func (c *Cluster) shownAddress(ctx context.Context, path string) (netip.AddrPort, error) {
	var object struct{ Status corev1.ServiceStatus }
	if err := c.Get(ctx, path, &object); err != nil {
		return netip.AddrPort{}, err
	}
	if len(object.Status.LoadBalancer.Ingress) == 0 {
		return netip.AddrPort{}, errors.New("it has no address")
	}
	return netip.ParseAddrPort(object.Status.LoadBalancer.Ingress[0].IP + ":80")
}
