// Package exclusive takes an exclusive address from its holder in every way that the lab
// has, and checks that no two machines have it, that its connections end, and that its
// fencing number rises.
package exclusive

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"drover/internal/lab"
	"drover/internal/lab/cluster"
	"drover/internal/lab/traffic"
	"drover/internal/phrase"
	"drover/internal/wakeup"
)

const (
	name       = "db"
	port       = 5432
	secret     = "a secret that only this trial uses, ever"
	probeEvery = 10 * time.Millisecond
	patience   = 2 * time.Minute
	settings   = `cluster: lab
nodes: [%s]
secret_file: secret
addresses:
  db:
    ip: [%s]
    exclusive: true
    on_master: [/bin/sh, -c, 'echo $DROVER_FENCE $DROVER_NODE >>%s']
`
)

var ips = []netip.Addr{netip.MustParseAddr("198.51.100.100"), netip.MustParseAddr("2001:db8::100")}

// Trial is three nodes with drover's default timing, each with a server of its own on the address.
type Trial struct {
	lab     *lab.Lab
	nodes   []*cluster.Node
	servers map[*cluster.Node]*traffic.Backend
	client  *lab.Host // reaches all nodes
	loyal   *lab.Host // during a fault it reaches only the old holder, and so hears of no other
	fence   uint64    // the last one seen
}

// Start sets a trial up in an empty lab. Close it afterwards.
func Start(l *lab.Lab, binary string) (t *Trial, err error) {
	t = &Trial{lab: l, servers: map[*cluster.Node]*traffic.Backend{}}
	var all []*lab.Host
	for _, name := range []string{"n1", "n2", "n3", "client", "loyal"} {
		host, err := l.AddHost(name)
		if err != nil {
			return nil, err
		}
		all = append(all, host)
	}
	t.client = all[3]
	t.loyal = all[4]
	own := phrase.Each(all[:3], func(h *lab.Host) string { return h.IP().String() })
	config := fmt.Sprintf(settings, strings.Join(own, ", "), phrase.Join(ips, ", "), t.journal())
	for _, host := range all[:3] {
		n, err := cluster.Install(host, binary, config, secret)
		if err != nil {
			return nil, err
		}
		t.nodes = append(t.nodes, n)
	}
	return t, t.mend()
}

// Close ends the servers.
func (t *Trial) Close() {
	for _, server := range t.servers {
		server.Close()
	}
}

func (t *Trial) journal() string { return filepath.Join(t.lab.Dir(), "fences") }

func hosts(nodes ...*cluster.Node) (all []*lab.Host) {
	for _, n := range nodes {
		all = append(all, n.Host)
	}
	return all
}

func (t *Trial) except(n *cluster.Node) []*cluster.Node {
	return slices.DeleteFunc(slices.Clone(t.nodes), func(other *cluster.Node) bool { return other == n })
}

// mend ends every fault.
func (t *Trial) mend() error {
	err := t.lab.Heal()
	for _, n := range t.nodes {
		serves := n.Running() && t.servers[n] != nil
		err = errors.Join(err, n.Boot(), n.Keeper.Signal(syscall.SIGCONT))
		if err != nil {
			return err
		}
		if serves {
			continue
		}
		if old := t.servers[n]; old != nil {
			old.Close()
		}
		server, err := traffic.Serve(n.Host, fmt.Sprint(":", port))
		if err != nil {
			return err
		}
		t.servers[n] = server
	}
	return err
}

// settle waits until the cluster is ready for a fault, and returns the holder.
func (t *Trial) settle(ctx context.Context, f fault) (*cluster.Node, error) {
	for {
		if _, err := cluster.AwaitStore(ctx, len(t.nodes), 0, t.nodes...); err != nil {
			return nil, err
		}
		status, err := cluster.Settle(ctx, t.nodes...)
		if err != nil {
			return nil, err
		}
		switch a := status.Addresses[0]; {
		case len(a.Voters) < len(t.nodes):
		case f.leader && a.Holder != status.Store.Leader:
			_, _ = t.nodes[0].CLI("move", name, status.Store.Leader) // the next look tells
		default:
			return cluster.Holder(status, name, t.nodes)
		}
	}
}

// Deal brings about one of Faults once the cluster has been whole for rest, checks the
// outcome, and mends it. It returns how long a client had no answer from a successor.
func (t *Trial) Deal(ctx context.Context, which string, rest time.Duration) (outage time.Duration, err error) {
	i := slices.IndexFunc(faults, func(f fault) bool { return f.name == which })
	if i < 0 {
		return 0, fmt.Errorf("no fault is named %q; there are %s", which, strings.Join(Faults(), ", "))
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	overlap := Watch(hosts(t.nodes...), ips...)
	defer func() { err = errors.Join(err, overlap()) }()
	if _, err := t.settle(ctx, faults[i]); err != nil {
		return 0, err
	}
	wakeup.Sleep(ctx, rest)
	holder, err := t.settle(ctx, faults[i])
	if err != nil {
		return 0, err
	}
	if outage, err = t.strike(ctx, faults[i], holder); err != nil {
		return 0, err
	}
	if err := t.mend(); err != nil {
		return 0, err
	}
	_, err = t.settle(ctx, fault{})
	return outage, err
}

func (t *Trial) strike(ctx context.Context, f fault, holder *cluster.Node) (time.Duration, error) {
	var streams []*traffic.Stream
	for _, ip := range ips {
		loyal := traffic.Client{From: t.loyal, To: netip.AddrPortFrom(ip, port), Timeout: 5 * time.Second}
		if _, err := loyal.Await(ctx); err != nil {
			return 0, err
		}
		loyal.Timeout = time.Second
		stream, err := loyal.Stream()
		if err != nil {
			return 0, err
		}
		defer stream.Close()
		streams = append(streams, stream)
	}
	if err := t.lab.Partition([]*lab.Host{t.loyal}, hosts(t.except(holder)...)); err != nil {
		return 0, err
	}
	client := traffic.Client{From: t.client, To: netip.AddrPortFrom(ips[0], port), Timeout: time.Second}
	if _, err := client.Await(ctx); err != nil {
		return 0, err
	}
	probe := client.Probe(probeEvery)
	defer probe.Stop()
	began := time.Now()
	if err := f.strike(ctx, t, holder); err != nil {
		return 0, err
	}
	answer, err := awaitSuccessor(ctx, probe, holder)
	if err != nil {
		return 0, err
	}
	served := make([]error, len(streams))
	wakeup.All(streams, func(i int, stream *traffic.Stream) {
		if stream.Ping() == nil {
			served[i] = fmt.Errorf("%s still serves a connection to %s after %s has answered", holder.Name, ips[i], answer.Backend)
		}
	})
	return answer.Time.Sub(began), errors.Join(errors.Join(served...), t.awaitFence(ctx, answer.Backend))
}

func awaitSuccessor(ctx context.Context, probe *traffic.Probe, holder *cluster.Node) (traffic.Answer, error) {
	for wakeup.Sleep(ctx, probeEvery) {
		for _, answer := range probe.Report().Answers {
			if answer.Backend != holder.Name {
				return answer, nil
			}
		}
	}
	return traffic.Answer{}, fmt.Errorf("no successor of %s answers", holder.Name)
}

// awaitFence waits until a node's hook has had a new number, and checks that all numbers rise.
func (t *Trial) awaitFence(ctx context.Context, node string) error {
	for wakeup.Sleep(ctx, probeEvery) {
		text, _ := os.ReadFile(t.journal()) // no hook may have run yet
		var last, own uint64
		for line := range strings.Lines(string(text)) {
			number, name, _ := strings.Cut(strings.TrimSpace(line), " ")
			fence, err := strconv.ParseUint(number, 10, 64)
			if err != nil || fence <= last {
				return fmt.Errorf("the hooks' fencing numbers do not rise:\n%s", text)
			}
			last = fence
			if name == node {
				own = fence
			}
		}
		if own > t.fence {
			t.fence = own
			return nil
		}
	}
	return fmt.Errorf("the hook of %s has had no new fencing number", node)
}
