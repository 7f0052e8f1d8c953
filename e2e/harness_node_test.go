package e2e

import (
	"errors"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/lab/cluster"
	"drover/internal/lab/labtest"
)

const (
	pause  = syscall.SIGSTOP
	resume = syscall.SIGCONT
)

// A node is a host with drover installed. Its methods fail the test on an error.
type node struct {
	*labtest.Host
	t      *testing.T
	drover *cluster.Node
}

func (n *node) install(config, secret string) {
	n.t.Helper()
	var err error
	n.drover, err = cluster.Install(n.Host.Host, binary(), config, secret)
	must(n.t, err)
}

func (n *node) start() { n.t.Helper(); must(n.t, n.drover.Start()) }

// stop sends SIGTERM and waits for a clean exit.
func (n *node) stop() { n.t.Helper(); must(n.t, n.drover.Stop(patiently(n.t))) }

func (n *node) kill() { n.t.Helper(); must(n.t, n.drover.Kill()) }

func (n *node) log() string { return n.drover.Keeper.Log() }

func (n *node) workers() []int {
	n.t.Helper()
	pids, err := n.drover.Workers()
	must(n.t, err)
	return pids
}

// cli runs a drover command that must succeed.
func (n *node) cli(args ...string) string {
	n.t.Helper()
	out, err := n.drover.CLI(args...)
	must(n.t, err)
	return out
}

// refuses runs a drover command that must exit with status 1, and returns what it said.
func (n *node) refuses(args ...string) string {
	n.t.Helper()
	_, err := n.drover.CLI(args...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 {
		n.t.Fatalf("drover %v: %v; want exit status 1", args, err)
	}
	_, said, _ := strings.Cut(err.Error(), "exit status 1: ")
	return said
}

// awaitStatus waits until the node answers with a status that ok accepts.
func (n *node) awaitStatus(what string, ok func(api.Status) bool) {
	n.t.Helper()
	labtest.Eventually(n.t, n.Name+" to report "+what, func() bool {
		time.Sleep(100 * time.Millisecond) // each question costs a process
		status, err := n.drover.Status()
		return err == nil && ok(status)
	})
}

// awaitState waits until the node reports another, or itself, in the given state.
func (n *node) awaitState(other *node, state api.NodeState) {
	n.t.Helper()
	n.awaitStatus(other.Name+" as "+string(state), func(s api.Status) bool {
		return slices.ContainsFunc(s.Nodes, func(m api.Node) bool { return m.Name == other.Name && m.State == state })
	})
}

// awaitUnfit waits until the node reports another as unfit for the first
// address, for a reason that mentions word.
func (n *node) awaitUnfit(other *node, word string) {
	n.t.Helper()
	n.awaitStatus(other.Name+" as unfit because of "+word, func(s api.Status) bool {
		return len(s.Addresses) > 0 && slices.ContainsFunc(s.Addresses[0].Unfit, func(u api.Unfit) bool {
			return u.Node == other.Name && strings.Contains(u.Reason, word)
		})
	})
}

// eventsAbout lists the node's own events that have this subject.
func (n *node) eventsAbout(subject string) []api.Event {
	n.t.Helper()
	events, err := n.drover.Events()
	must(n.t, err)
	return slices.DeleteFunc(events, func(e api.Event) bool { return e.Node != n.Name || e.Subject != subject })
}

// awaitRelease waits until ip is on none of the node's interfaces.
func (n *node) awaitRelease(ip netip.Addr) {
	n.t.Helper()
	labtest.Eventually(n.t, n.Name+" to let go of "+ip.String(), func() bool { return !n.Has(ip) })
}

func hostsOf(nodes ...*node) []*labtest.Host {
	var hosts []*labtest.Host
	for _, n := range nodes {
		hosts = append(hosts, n.Host)
	}
	return hosts
}
