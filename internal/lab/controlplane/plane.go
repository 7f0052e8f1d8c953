// Package controlplane sets up drover's Kubernetes control plane on lab hosts as
// its guide says, and puts it under load through the floating address.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"drover/internal/api"
	"drover/internal/lab"
	"drover/internal/lab/cluster"
	"drover/internal/lab/kubelab"
	"drover/internal/phrase"
)

// Plane is three nodes, and a host for their clients.
type Plane struct {
	Nodes  []*cluster.Node
	Client *lab.Host
	Admin  *kubelab.Client

	config string
}

// runsIt is the line of the preset after which its other keys go.
const runsIt = "  api: api\n"

// Install runs `drover init --preset kubernetes` for the nodes, and gives each the
// result, with no kubelet and its config passed through edit. It starts nothing.
func Install(binary string, nodes []*lab.Host, client *lab.Host, edit func(config string) string) (*Plane, error) {
	ips := phrase.Each(nodes, func(host *lab.Host) string { return host.IP().String() })
	dir := filepath.Join(client.Dir(), "k8s")
	_, err := client.Run(exec.Command(binary, "init", dir, "--preset=kubernetes", "--cluster=k8s",
		"--nodes="+strings.Join(ips, ","), "--address="+client.Interfaces()[0].LAN.Addr(100).String()))
	if err != nil {
		return nil, err
	}
	config, err := os.ReadFile(filepath.Join(dir, "drover.yaml"))
	secret, unread := os.ReadFile(filepath.Join(dir, "secret"))
	if err := errors.Join(err, unread); err != nil {
		return nil, err
	}
	p := &Plane{Client: client, config: edit(strings.Replace(string(config), runsIt, runsIt+"  kubelet: off\n", 1))}
	for _, host := range nodes {
		n, err := cluster.Install(host, binary, p.config, string(secret))
		if err := errors.Join(err, os.CopyFS(filepath.Join(host.Dir(), "pki"), os.DirFS(filepath.Join(dir, "pki")))); err != nil {
			return nil, err
		}
		p.Nodes = append(p.Nodes, n)
	}
	p.Admin, err = kubelab.Connect(client, filepath.Join(dir, "pki", "admin.conf"))
	return p, err
}

// Await waits until the nodes are all the store's voters, and each runs the wanted
// version of all the services and has all API servers up as backends.
func (p *Plane) Await(ctx context.Context, nodes []*cluster.Node) (api.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, kubelab.Patience)
	defer cancel()
	var missing error
	for ; ; time.Sleep(250 * time.Millisecond) {
		status, err := cluster.AwaitStore(ctx, len(nodes), 0, nodes...)
		if err != nil {
			return status, errors.Join(missing, err)
		}
		if missing = errors.Join(running(status, len(nodes)), balanced(ctx, nodes)); missing == nil {
			_, err := cluster.Settle(ctx, nodes...)
			return status, err
		}
	}
}

func running(status api.Status, count int) error {
	if len(status.Services) == 0 {
		return errors.New("no service is known")
	}
	for _, s := range status.Services {
		if len(s.Replicas) != count || slices.ContainsFunc(s.Replicas, func(r api.Replica) bool {
			return r.State != "ready" || r.Version != s.Version
		}) {
			return fmt.Errorf("%s is %s: %+v", s.Name, s.State, s.Replicas)
		}
	}
	return nil
}

func balanced(ctx context.Context, nodes []*cluster.Node) error {
	for _, n := range nodes {
		stats, err := api.Do(ctx, api.NewClient(n.DataDir()), api.PostStats, api.StatsRequest{})
		if err != nil {
			return err
		}
		if len(stats.Pools) == 0 || len(stats.Pools[0].Backends) != len(nodes) ||
			slices.ContainsFunc(stats.Pools[0].Backends, func(b api.BackendStats) bool { return b.Health != "up" }) {
			return fmt.Errorf("%s balances over %+v", n.Name, stats.Pools)
		}
	}
	return nil
}

// Apply applies an edited config, and waits until all replicas run it.
func (p *Plane) Apply(ctx context.Context, edit func(config string) string) error {
	p.config = edit(p.config)
	n := p.Nodes[0]
	if err := n.Configure(p.config); err != nil {
		return err
	}
	if _, err := n.CLI("apply", n.ConfigFile()); err != nil {
		return err
	}
	_, err := p.Await(ctx, p.Nodes)
	return err
}

// Roll restarts all API servers by changing a flag, and waits for the new ones.
func (p *Plane) Roll(ctx context.Context) error {
	return p.Apply(ctx, func(config string) string {
		others := regexp.MustCompile(`(?m)^  apiserver: .*\n`).ReplaceAllString(config, "")
		return strings.Replace(others, runsIt, fmt.Sprintf("%s  apiserver: {flags: {event-ttl: %ds}}\n", runsIt, time.Now().Unix()), 1)
	})
}

// Leader returns the identity of the leader of a program, which starts with its host's name. It is "" while there is none.
func (p *Plane) Leader(ctx context.Context, program string) string {
	var lease coordinationv1.Lease
	if p.Admin.Get(ctx, "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/"+program, &lease) != nil || lease.Spec.HolderIdentity == nil {
		return ""
	}
	return *lease.Spec.HolderIdentity
}
