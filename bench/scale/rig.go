package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/api"
	"drover/internal/lab"
	"drover/internal/lab/cluster"
	"drover/internal/lab/traffic"
)

const (
	patience     = 10 * time.Minute
	bootEvery    = 2 * time.Second
	founders     = 3
	firstAddress = 100
	firstPort    = 10000
	serviceSize  = 10
	mostProbes   = 4 // more would be a load of their own
	// A status keeps all nodes busy at once, and a node that was late is lenient for up to 10 s.
	afterStatus = 11 * time.Second
)

type rig struct {
	options
	*lab.Lab
	members     []*cluster.Node
	client, web *lab.Host
}

// standApart puts this process, which is the client and all backends, ahead of the nodes.
// They stand for other machines, which a busy node would not slow down.
func standApart() error {
	if _, err := unix.Setsid(); err != nil {
		return err
	}
	return os.WriteFile("/proc/self/autogroup", []byte("-10"), 0)
}

func (r *rig) install(binary string) (err error) {
	for i := range r.nodes + 2 {
		if _, err := r.AddHost(fmt.Sprint("n", i+1)); err != nil {
			return err
		}
	}
	hosts := r.Hosts()
	r.client, r.web = hosts[r.nodes], hosts[r.nodes+1]
	for i := range r.backends {
		if _, err := traffic.Serve(r.web, fmt.Sprint(":", firstPort+i)); err != nil { // they end with this program
			return err
		}
	}
	for _, host := range hosts[:r.nodes] {
		n, err := cluster.Install(host, binary, r.config(0), "a secret that only this benchmark uses")
		if err != nil {
			return err
		}
		n.OwnSession, r.members = true, append(r.members, n)
	}
	return nil
}

func (r *rig) config(replicas int) string {
	var addresses, balancers, services []string
	for a := range r.addresses {
		var backends []string
		for b := a; b < r.backends; b += r.addresses {
			backends = append(backends, fmt.Sprintf(`"%s:%d"`, r.web.IP(), firstPort+b))
		}
		addresses = append(addresses, fmt.Sprintf("a%d: %s", a, r.LAN.Addr(uint8(firstAddress+a))))
		balancers = append(balancers, fmt.Sprintf(`b%d: {listen: "a%[1]d:80", check: {interval: %v, timeout: 10s}, backends: [%s]}`,
			a, r.checkEvery, strings.Join(backends, ", ")))
	}
	for first := 0; first < replicas; first += serviceSize {
		services = append(services, fmt.Sprintf(`s%d: {replicas: %d, command: [sleep, "86400"]}`, first/serviceSize, min(serviceSize, replicas-first)))
	}
	hosts := r.Hosts()
	return fmt.Sprintf("cluster: scale\nsecret_file: secret\nnodes: [%s, %s, %s]\naddresses: {%s}\nbalancers: {%s}\nservices: {%s}\n",
		hosts[0].IP(), hosts[1].IP(), hosts[2].IP(), strings.Join(addresses, ", "), strings.Join(balancers, ", "), strings.Join(services, ", "))
}

// addServices applies the whole config.
func (r *rig) addServices() error {
	for _, n := range r.members {
		if err := n.Configure(r.config(r.replicas)); err != nil {
			return err
		}
	}
	_, err := r.members[0].CLI("apply", r.members[0].ConfigFile())
	return err
}

// spread has the first nodes, which were there to take all addresses, share them out.
func (r *rig) spread() error {
	for _, command := range []string{"drain", "resume"} {
		for _, n := range r.members[:min(founders, r.nodes-founders)] {
			if _, err := n.CLI(command, n.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

// converge starts what does not run, and waits until the cluster is at rest.
func (r *rig) converge(ctx context.Context) error {
	for i, n := range r.members {
		if n.Running() && n.Alive() {
			continue
		}
		if i >= founders { // each start is half a second of work for a core
			time.Sleep(bootEvery)
		}
		if err := n.Boot(); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for look := 1; ; look++ {
		err := r.atRest(ctx)
		if err == nil {
			return nil
		}
		if look%5 == 0 {
			fmt.Fprintf(os.Stderr, "still waiting: %.400v\n", err)
		}
		if sleep(ctx, time.Duration(r.nodes)*300*time.Millisecond) != nil { // a status is work for every node
			return fmt.Errorf("the cluster does not come to rest: %.2000w", err)
		}
	}
}

// atRest asks one node, as each status has every node report.
func (r *rig) atRest(ctx context.Context) error {
	status, err := r.members[0].Ask(ctx)
	if err != nil {
		return err
	}
	if up := len(slices.DeleteFunc(status.Nodes, func(n api.Node) bool { return n.State != api.NodeUp })); up != r.nodes {
		return fmt.Errorf("%d nodes are up", up)
	}
	ready := 0
	for _, s := range status.Services {
		ready += s.Ready
		if s.State != api.ServiceSteady {
			return fmt.Errorf("%s is %s: %s", s.Name, s.State, s.Reason)
		}
	}
	voters := min((r.nodes-1)|1, 5)
	if status.Store.Survives != voters/2 || len(status.Services) > 0 && ready != r.replicas {
		return fmt.Errorf("%d replicas are ready, and the store has %s", ready, status.Store.Summary)
	}
	for _, a := range status.Addresses {
		if len(a.Standbys) != r.nodes-1 {
			return fmt.Errorf("%s has the holder %q and %d standbys; unfit: %v", a.Name, a.Holder, len(a.Standbys), a.Unfit)
		}
		if _, err := r.to(a.IPs[0]).Get(); err != nil {
			return err
		}
	}
	for _, b := range status.Balancers {
		if i := slices.IndexFunc(b.Backends, func(b api.Backend) bool { return b.State != "up" }); i >= 0 {
			return fmt.Errorf("a backend is not up: %+v", b.Backends[i])
		}
	}
	return nil
}

func (r *rig) to(ip netip.Addr) traffic.Client {
	return traffic.Client{From: r.client, To: netip.AddrPortFrom(ip, 80), Timeout: 900 * time.Millisecond}
}

// powerOff probes the addresses of one holder while that loses power, and returns
// the longest outage among them.
func (r *rig) powerOff(ctx context.Context, round int) (longest time.Duration, err error) {
	status, err := r.members[0].Ask(ctx)
	if err != nil {
		return 0, err
	}
	holder, err := cluster.Holder(status, status.Addresses[round*7%r.addresses].Name, r.members)
	if err != nil {
		return 0, err
	}
	if err := sleep(ctx, afterStatus); err != nil {
		return 0, err
	}
	var probes []*traffic.Probe
	for _, a := range slices.Backward(status.Addresses) { // the last are taken over last
		if a.Holder == holder.Name && len(probes) < mostProbes {
			probes = append(probes, r.to(a.IPs[0]).Probe(10*time.Millisecond))
		}
	}
	err = errors.Join(sleep(ctx, 500*time.Millisecond+rand.N(500*time.Millisecond)), holder.PowerOff(), sleep(ctx, 2*time.Second))
	for _, p := range probes {
		longest = max(longest, p.Stop().Gap())
	}
	return longest, errors.Join(err, r.converge(ctx))
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
