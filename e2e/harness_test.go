package e2e

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/lab/cluster"
	"drover/internal/lab/labtest"
	"drover/internal/lab/traffic"
)

const (
	secret = "a secret that only these tests use, ever"

	// relaxed keeps a busy machine from looking like a dead node.
	relaxed = "election: {heartbeat: 100ms, down_after: 600ms}\n"
	// aWhile is long enough for a wrong move to happen under relaxed.
	aWhile = 3 * time.Second
)

// The floating address that most configs name "front".
var (
	front  = netip.MustParseAddr("198.51.100.100")
	front6 = netip.MustParseAddr("2001:db8::100")
)

// In a config, $WEB and $WEB6 stand for the backend on the host "web", and $DIR
// for a folder that all hosts share.
const (
	webBalancer = `
balancers:
  web: {listen: "front:80", backends: ["$WEB"]}
`
	oneAddress = "addresses: {front: 198.51.100.100}" + webBalancer
	dualStack  = `addresses: {front: {ip: [198.51.100.100, "2001:db8::100"]}}` + webBalancer
)

// A plan describes a cluster.
type plan struct {
	config   string // all but cluster, nodes, secret_file and election
	size     int    // default: 3
	discover bool   // give nodes as a count
	defaults bool   // leave the election at its default speed
	previous bool   // install the last release, from which node.upgrade leads on
}

// A herd is a cluster in a lab of its own: the nodes n1, n2, ..., a host with a
// backend on port 8080, a client, and an observer that asks who holds what.
type herd struct {
	*labtest.Lab
	t                     *testing.T
	plan                  plan
	nodes                 []*node
	web, client, observer *labtest.Host
	backend               *traffic.Backend
}

// running starts three nodes and waits until they are ready for a fault.
func running(t *testing.T, config string) *herd {
	t.Helper()
	h := prepare(t, plan{config: config})
	h.start()
	h.settle()
	return h
}

// prepare builds the lab and installs drover, but starts no node. It makes the
// test a parallel one.
func prepare(t *testing.T, p plan) *herd {
	t.Helper()
	t.Parallel()
	h := &herd{Lab: labtest.New(t), t: t, plan: p}
	for i := range cmp.Or(p.size, 3) {
		h.nodes = append(h.nodes, &node{Host: h.AddHost(fmt.Sprint("n", i+1)), t: t})
	}
	h.web, h.client, h.observer = h.AddHost("web"), h.AddHost("client"), h.AddHost("observer")
	h.backend = h.serve(h.web, 8080)
	for _, n := range h.nodes {
		n.install(h.render(p.config), secret)
		if p.previous {
			n.installPrevious()
		}
	}
	first := h.nodes[0].drover
	h.web.Run(first.Binary, "check", first.ConfigFile()) // a test's own mistake shows at once
	t.Cleanup(h.report)
	return h
}

// render completes a config.
func (h *herd) render(config string) string {
	var ips []string
	for _, n := range h.nodes {
		ips = append(ips, n.IP().String())
	}
	nodes := "[" + strings.Join(ips, ", ") + "]"
	if h.plan.discover {
		nodes = fmt.Sprint(len(ips))
	}
	head := "cluster: lab\nnodes: " + nodes + "\nsecret_file: secret\n"
	if !h.plan.defaults {
		head += relaxed
	}
	return head + strings.NewReplacer(
		"$WEB6", netip.AddrPortFrom(h.web.IP6(), 8080).String(),
		"$WEB", netip.AddrPortFrom(h.web.IP(), 8080).String(),
		"$DIR", h.Dir(),
	).Replace(config) + "\n"
}

// report fails a test in which a node panicked, and adds each node's status to
// the logs that a failed test shows.
func (h *herd) report() {
	for _, n := range h.nodes {
		if n.drover.Keeper == nil {
			continue
		}
		if log := n.log(); strings.Contains(log, "\ngoroutine ") || strings.Contains(log, "DATA RACE") {
			h.t.Errorf("%s crashed or raced; see its log", n.Name)
		}
		if h.t.Failed() && n.drover.Alive() && n.Running() {
			_ = n.drover.SignalAll(resume)
			status, err := n.drover.CLI("status")
			h.t.Logf("status on %s (error: %v):\n%s", n.Name, err, status)
		}
	}
}

func (h *herd) start() {
	h.t.Helper()
	for _, n := range h.nodes {
		n.start()
	}
}

// reload gives every node a new config and SIGHUP.
func (h *herd) reload(config string) {
	h.t.Helper()
	for _, n := range h.nodes {
		must(h.t, n.drover.Reload(h.render(config)))
	}
}

// settle waits until the given nodes, or all, are ready for a fault.
func (h *herd) settle(nodes ...*node) api.Status {
	h.t.Helper()
	if len(nodes) == 0 {
		nodes = h.nodes
	}
	var members []*cluster.Node
	for _, n := range nodes {
		members = append(members, n.drover)
	}
	status, err := cluster.Settle(patiently(h.t), members...)
	must(h.t, err)
	return status
}

// except lists the other nodes.
func (h *herd) except(nodes ...*node) []*node {
	return slices.DeleteFunc(slices.Clone(h.nodes), func(n *node) bool { return slices.Contains(nodes, n) })
}

// answering names the hosts that answer ARP or neighbour solicitations for ip.
func (h *herd) answering(ip netip.Addr) []string {
	h.t.Helper()
	hosts, err := h.observer.Solicit(ip)
	must(h.t, err)
	var names []string
	for _, host := range hosts {
		names = append(names, host.Name)
	}
	return names
}

// holder waits until exactly one host answers for ip, and it is one of the
// given nodes, or any node if none is given.
func (h *herd) holder(ip netip.Addr, among ...*node) *node {
	h.t.Helper()
	if len(among) == 0 {
		among = h.nodes
	}
	var names []string
	for ctx := patiently(h.t); ctx.Err() == nil; {
		names = h.answering(ip)
		for _, n := range among {
			if slices.Equal(names, []string{n.Name}) {
				return n
			}
		}
	}
	h.t.Fatalf("%v answer for %s; want exactly one of %v", names, ip, among)
	return nil
}

// roles returns the holder of front, and the other two nodes.
func (h *herd) roles() (holder, standby, third *node) {
	h.t.Helper()
	holder = h.holder(front)
	rest := h.except(holder)
	return holder, rest[0], rest[1]
}

// successor waits until another node than old holds front and serves the client.
func (h *herd) successor(old ...*node) *node {
	h.t.Helper()
	next := h.holder(front, h.except(old...)...)
	h.servedThrough(next, h.from(h.client, front))
	return next
}

// move runs `drover move front`, and checks that it has happened.
func (h *herd) move(to *node) {
	h.t.Helper()
	to.cli("move", "front", to.Name)
	h.holder(front, to)
}

// warns waits until the node's status has a warning that mentions one of the words.
func (h *herd) warns(n *node, words ...string) {
	h.t.Helper()
	n.awaitStatus(fmt.Sprintf("a warning about one of %q", words), func(s api.Status) bool {
		return slices.ContainsFunc(s.Warnings, func(w api.Warning) bool {
			return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(w.Code.String()+" "+w.Message, word) })
		})
	})
}

// write puts a file into $DIR.
func (h *herd) write(name, text string) {
	h.t.Helper()
	must(h.t, os.WriteFile(filepath.Join(h.Dir(), name), []byte(text), 0o644))
}

// read returns a file of $DIR, or nothing if it does not exist.
func (h *herd) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(h.Dir(), name))
	return string(text)
}

// patiently is a context for something that should happen soon.
func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
