package mesh

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"drover/internal/config"
	"drover/internal/lab"
	"drover/internal/lab/labtest"
	"drover/internal/notice"
)

// A mesh starts goroutines and reads resolv.conf, so in the lab each is a
// process: this test binary again, steered over its standard input.
const specVariable = "MESH_TEST_NODE"

func TestMain(m *testing.M) {
	if spec := os.Getenv(specVariable); spec != "" {
		if err := serveNode(spec); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	_ = flag.Set("test.parallel", "10") // the tests in the lab mostly wait
	m.Run()
}

type spec struct {
	Dir, Secret string
	Labels      config.Labels
	Config      config.Config
	Listens     time.Duration // for Nearby, if at all
}

// Report is what a node's process knows.
type Report struct {
	Self     Member
	Members  []Member
	Seeds    []netip.Addr
	Warnings notice.Warnings
	AtStart  []Member // before Run
	Nearby   []netip.Addr
	Told     []Member // as of the last Changed
	Packets  [][]byte
	Events   []string
}

// Datagram is the arguments of Send.
type Datagram struct {
	To      netip.Addr
	Payload []byte
}

// Remote is the mesh in a node's process.
type Remote struct {
	mesh   *Mesh
	mu     sync.Mutex
	report Report
}

func (r *Remote) with(f func()) { r.mu.Lock(); defer r.mu.Unlock(); f() }

func (r *Remote) Report(_ bool, out *Report) error {
	r.with(func() { *out = r.report })
	out.Self, out.Members, out.Seeds, out.Warnings = r.mesh.Self(), r.mesh.Members(), r.mesh.Seeds(), r.mesh.Warnings()
	return nil
}
func (r *Remote) Send(d Datagram, _ *bool) error           { r.mesh.Send(d.To, d.Payload); return nil }
func (r *Remote) Observe(m Member, _ *bool) error          { r.mesh.Observe(m.ID, m.Name, m.Addr); return nil }
func (r *Remote) Forget(id ID, _ *bool) error              { r.mesh.Forget(id); return nil }
func (r *Remote) Configure(c config.Config, _ *bool) error { r.mesh.Configure(&c); return nil }

type duplex struct {
	io.Reader
	io.WriteCloser
}

func serveNode(encoded string) error {
	var s spec
	if err := json.Unmarshal([]byte(encoded), &s); err != nil {
		return err
	}
	id, err := LoadIdentity(s.Dir)
	if err != nil {
		return err
	}
	keys, err := DeriveKeys(s.Config.Cluster, []byte(s.Secret))
	if err != nil {
		return err
	}
	name, _ := os.Hostname()
	r := &Remote{}
	r.mesh, err = New(Options{
		Log:     slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug})),
		DataDir: s.Dir, ID: id, Name: name, Version: "v1", Labels: s.Labels, Keys: keys, Config: &s.Config,
		Changed: func() { r.with(func() { r.report.Told = r.mesh.Members() }) },
		Packet:  func(p []byte) { r.with(func() { r.report.Packets = append(r.report.Packets, p) }) },
		Event: func(kind notice.Kind, subject, _ string) {
			r.with(func() { r.report.Events = append(r.report.Events, kind.String()+" "+subject) })
		},
	})
	if err != nil {
		return err
	}
	r.report.AtStart = r.mesh.Members()
	if s.Listens > 0 {
		r.report.Nearby = r.mesh.Nearby(s.Listens)
	}
	server := rpc.NewServer()
	if err := server.Register(r); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		server.ServeCodec(jsonrpc.NewServerCodec(duplex{os.Stdin, os.Stdout}))
	}()
	return r.mesh.Run(ctx)
}

const testSecret = "0123456789abcdef0123456789abcdef"

type node struct {
	*labtest.Host
	t       *testing.T
	spec    spec
	process *lab.Process
	client  *rpc.Client
}

// newNodes makes a lab with nodes n1, n2, ... that list each other and do not run yet.
func newNodes(t *testing.T, count int) (*labtest.Lab, []*node) {
	t.Parallel()
	l := labtest.New(t)
	var nodes []*node
	c := config.Config{Cluster: "lab", Ports: config.DefaultPorts, Nodes: config.Nodes{Count: count}}
	for i := range count {
		nodes = append(nodes, &node{Host: l.AddHost(fmt.Sprint("n", i+1)), t: t})
		c.Nodes.Seeds = append(c.Nodes.Seeds, nodes[i].IP().String())
	}
	for _, n := range nodes {
		n.spec = spec{Dir: n.Dir() + "/data", Secret: testSecret, Config: c}
	}
	return l, nodes
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (n *node) start() {
	n.t.Helper()
	cmd := exec.Command(must(os.Executable()))
	cmd.Env = append(os.Environ(), specVariable+"="+string(must(json.Marshal(n.spec))), "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	n.client = jsonrpc.NewClient(duplex{must(cmd.StdoutPipe()), must(cmd.StdinPipe())})
	n.process = must(n.Host.Host.Start(cmd))
}

// stop ends Run's context, and expects a clean exit.
func (n *node) stop() {
	n.t.Helper()
	labtest.Eventually(n.t, "the members to be saved", func() bool { // Run would not wait for a slow disk
		saved, _ := newMemory(n.spec.Dir).load()
		return len(saved) == len(n.report().Members)
	})
	_ = n.client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), labtest.Patience)
	defer cancel()
	if err := n.process.Wait(ctx); err != nil {
		n.t.Fatalf("stopping %s: %v", n.Name, err)
	}
}

func call[A, R any](n *node, method string, args A, reply *R) {
	n.t.Helper()
	if err := n.client.Call("Remote."+method, args, reply); err != nil {
		n.t.Fatalf("%s on %s: %v", method, n.Name, err)
	}
}

func do[A any](n *node, method string, args A) { n.t.Helper(); call(n, method, args, new(bool)) }

func (n *node) report() (r Report) { n.t.Helper(); call(n, "Report", true, &r); return r }

func (n *node) warning(code notice.Code) string {
	var messages []string
	for _, w := range n.report().Warnings {
		if w.Code == code {
			messages = append(messages, w.Message)
		}
	}
	return strings.Join(messages, "\n")
}

func (n *node) awaitWarning(code notice.Code, about ...netip.Addr) {
	n.t.Helper()
	labtest.Eventually(n.t, fmt.Sprint(n.Name, " to warn of ", code, " at ", about), func() bool {
		message := n.warning(code)
		return message != "" && !slices.ContainsFunc(about, func(a netip.Addr) bool { return !strings.Contains(message, a.String()) })
	})
}

// deliver sends until the payload has arrived.
func (n *node) deliver(to *node, payload []byte) {
	n.t.Helper()
	labtest.Eventually(n.t, "a datagram to reach "+to.Name, func() bool {
		do(n, "Send", Datagram{to.report().Self.Addr, payload})
		return slices.ContainsFunc(to.report().Packets, func(p []byte) bool { return bytes.Equal(p, payload) })
	})
}

// describe writes members as "n1@198.51.100.11", with "!" after a dead one.
func describe(members []Member) string {
	var words []string
	for _, m := range members {
		word := m.Name + "@" + strings.TrimPrefix(m.Addr.String(), "198.51.100.")
		if !m.Alive {
			word += "!"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

// await waits until each node lists these members, and has said so.
func await(want string, nodes ...*node) {
	for _, n := range nodes {
		n.t.Helper()
		last := ""
		labtest.Eventually(n.t, n.Name+" to list "+want, func() bool {
			r := n.report()
			if got := describe(r.Members); got != last {
				last = got
				n.t.Logf("%s lists %s", n.Name, got)
			}
			return last == want && describe(r.Told) == want
		})
	}
}

func each(nodes []*node, f func(*node)) {
	for _, n := range nodes {
		f(n)
	}
}

func byCount(n *node) { n.spec.Config.Nodes.Seeds = nil }
