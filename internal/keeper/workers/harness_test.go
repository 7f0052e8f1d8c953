package workers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"drover/internal/balancer"
	"drover/internal/balancer/kernel"
	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/kube/lb"
	"drover/internal/lab/labtest"
	"drover/internal/notice"
	"drover/internal/worker/protocol"
)

// A fake is a worker in this process. It speaks the protocol and passes the self-check.
type fake struct {
	line protocol.Line
	done chan struct{}

	mu      sync.Mutex
	setups  []protocol.Setup
	sockets map[config.Endpoint]*os.File
	nodes   []balancer.Node
	retired bool
	news    chan protocol.News
}

func (f *fake) Kill() error { return f.line.Close() }

func (f *fake) Wait() (*os.ProcessState, error) {
	<-f.done
	return nil, errors.New("killed")
}

// has looks at the fake under its lock.
func (f *fake) has(state func() bool) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return state()
}

func (f *fake) knows(node string) bool {
	return f.has(func() bool { return len(f.nodes) == 1 && f.nodes[0].Name == node })
}

func (f *fake) lastSetup() protocol.Setup {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.setups[len(f.setups)-1]
}

func (f *fake) serve(broken bool) {
	defer close(f.done)
	h, takers := protocol.Handlers{}, protocol.Takers{}
	h[protocol.Socket] = func(header protocol.Header, fd int) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.sockets[header.Endpoint].Close()
		f.sockets[header.Endpoint] = os.NewFile(uintptr(fd), "listener")
	}
	h[protocol.Watch] = func(_ protocol.Header, fd int) { go f.report(os.NewFile(uintptr(fd), "news")) }
	protocol.Nodes.Follow(h, takers, func(nodes []balancer.Node) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.nodes = nodes
	})
	protocol.Configure.Handle(h, func(setup protocol.Setup) (none protocol.Nothing, err error) {
		if broken {
			return none, errors.New("it does not read the config")
		}
		if nodes, known := setup.Inputs[protocol.Nodes.Name]; known {
			_, err = takers[protocol.Nodes.Name](nodes)
		}
		return none, errors.Join(err, f.configure(setup))
	})
	protocol.Status.Tell(h, func() []balancer.Status { return []balancer.Status{{Name: "web", Checked: true, Connections: 1}} })
	protocol.Retire.Obey(h, func(r protocol.Retirement) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.retired = true
		if r.GraceMillis > 0 {
			f.line.Close()
		}
	})
	_ = f.line.Serve(h) // until it is killed
}

func (f *fake) configure(setup protocol.Setup) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.setups = append(f.setups, setup)
	private, err := net.FileListener(f.sockets[config.Endpoint{Protocol: config.TCP, Addr: setup.Private}])
	if err != nil {
		return err
	}
	go func() {
		<-f.done
		private.Close()
	}()
	go func() {
		for conn, err := private.Accept(); err == nil; conn, err = private.Accept() {
			_, _ = conn.Write(setup.SelfCheck.Token) // else the check fails
			conn.Close()
		}
	}()
	return nil
}

func (f *fake) report(stream *os.File) {
	defer stream.Close()
	for {
		select {
		case <-f.done:
			return
		case news := <-f.news:
			_ = json.NewEncoder(stream).Encode(news) // else the test misses it
		}
	}
}

// A bench is a supervisor whose workers are fakes.
type bench struct {
	*Supervisor
	t     *testing.T
	files map[string][]byte // of the bundle

	mu         sync.Mutex
	fakes      []*fake
	privileged []*fake
	executed   []protocol.Execution
	unconfined bool // the next worker
}

const brokenBinary = "/broken"

func newBench(t *testing.T, from *Handoff) *bench {
	b := &bench{t: t}
	var err error
	b.Supervisor, err = NewSupervisor(Options{
		Log: slog.New(slog.DiscardHandler), Start: b.start, StartPrivileged: b.startPrivileged,
		Event: func(notice.Kind, string, string) {}, Changed: func() {},
		CopyKeys: func() [][]byte { return nil },
	}, 0, from)
	b.must(err)
	return b
}

func (b *bench) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *bench) start(path string) (Process, Child, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, Child{}, err
	}
	f := &fake{line: protocol.NewLine(pair[1]), done: make(chan struct{}), sockets: map[config.Endpoint]*os.File{}, news: make(chan protocol.News)}
	go f.serve(path == brokenBinary)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fakes = append(b.fakes, f)
	at := Child{Control: pair[0], Confined: !b.unconfined}
	b.unconfined = false
	return f, at, nil
}

// startPrivileged makes a process that only notes its commands.
func (b *bench) startPrivileged(path string) (Process, Child, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, Child{}, err
	}
	f := &fake{line: protocol.NewLine(pair[1]), done: make(chan struct{})}
	h := protocol.Handlers{protocol.Locker: func(_ protocol.Header, fd int) { unix.Close(fd) }}
	protocol.LoadKernel.Tell(h, func() kernel.Equipment { return kernel.Equipment{Refusal: path} })
	protocol.AttachKernel.Obey(h, func([]uint32) { <-f.done }) // as if it were frozen
	protocol.Execute.Handle(h, func(e protocol.Execution) (health.Result, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.executed = append(b.executed, e)
		return health.Result{State: health.Up}, nil
	})
	go func() {
		defer close(f.done)
		_ = f.line.Serve(h) // until it is killed
	}()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.privileged = append(b.privileged, f)
	return f, Child{Control: pair[0]}, nil
}

// worker waits for the nth worker, counted from 0, to have a config.
func (b *bench) worker(n int) (f *fake) {
	b.t.Helper()
	labtest.Eventually(b.t, fmt.Sprint("worker ", n), func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		if n >= len(b.fakes) {
			return false
		}
		f = b.fakes[n]
		return f.has(func() bool { return len(f.setups) > 0 })
	})
	return f
}

const preamble = "cluster: lab\nnodes: 1\nsecret_file: secret\n"

func (b *bench) configure(text string) {
	b.t.Helper()
	bundle := config.Bundle{Main: []byte(preamble + text), Files: b.files}
	cfg, err := config.Parse(bundle, "/etc/drover")
	b.must(err)
	b.must(b.Configure(b.t.Context(), cfg, bundle, "/etc/drover", lb.Snapshot{}))
}

// run configures one balancer, supervises until the test ends, and returns the listener.
func (b *bench) run() config.Endpoint {
	b.t.Helper()
	fd, at, err := bind(config.Endpoint{Protocol: config.TCP, Addr: netip.MustParseAddrPort("127.0.0.1:0")}, false)
	b.must(err)
	unix.Close(fd)
	b.configure(fmt.Sprintf("balancers: {web: {listen: %q, backends: ['192.0.2.1:80']}}", at))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { b.Run(ctx) })
	b.t.Cleanup(func() {
		cancel()
		running.Wait()
		b.Stop()
	})
	return config.Endpoint{Protocol: config.TCP, Addr: at}
}
