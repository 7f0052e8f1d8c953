package runner_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/lab"
	"drover/internal/lab/labtest"
	"drover/internal/lease"
	"drover/internal/notice"
	"drover/internal/runner"
	"drover/internal/runner/guard"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == runner.GuardCommand {
		if guard.Main() != nil {
			os.Exit(1)
		}
		os.Exit(0)
	}
	_ = flag.Set("test.parallel", "6") // the tests mostly wait
	// Isolation leaves no replica behind, and gives them no network but loopback.
	status, err := lab.Isolate(os.Stdout, os.Stderr, func(dir string) int {
		_ = os.Chmod(dir, 0o711) // for replicas of other users
		return m.Run()
	})
	if errors.Is(err, lab.ErrNoNamespaces) {
		status = m.Run() // each test then says why it cannot run
	} else if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(status)
}

// A node is a data folder, and the runner of its current keeper.
type node struct {
	*runner.Runner
	t      *testing.T
	dir    string // any user may write here
	noExec bool
	jobs   bool
	stop   func()
}

func newNode(t *testing.T) *node {
	t.Helper()
	labtest.Need(t, "busybox")
	if !lab.Isolated() {
		labtest.Unavailable(t, "replicas are tested in namespaces of their own; run scripts/test")
	}
	dir, err := os.MkdirTemp("", "node")
	must(t, errors.Join(err, os.Chmod(dir, 0o777), os.Mkdir(dir+"/data", 0o700)))
	n := &node{t: t, dir: dir}
	n.start()
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("replicas: %+v\nlog of app:\n%s", n.Replicas(), n.log())
		}
		n.Set(nil)
		n.awaitNone()
		n.stop()
	})
	return n
}

func (n *node) start() {
	n.t.Helper()
	var err error
	n.Runner, err = runner.New(runner.Options{
		Log: slog.New(slog.DiscardHandler), DataDir: n.dir + "/data", Config: n.dir + "/drover.yaml", Node: "n1", NoExec: n.noExec, Jobs: n.jobs,
		Address: func() netip.Addr { return netip.MustParseAddr("127.0.0.1") },
		Changed: func() {}, Event: func(_ notice.Kind, _, _ string) {},
	}, n.config(""))
	must(n.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func(r *runner.Runner) { done <- r.Run(ctx); close(done) }(n.Runner)
	n.stop = func() { cancel(); must(n.t, <-done) }
}

// config reads services, in which $DIR stands for the node's folder.
func (n *node) config(text string) *config.Config {
	n.t.Helper()
	text = "cluster: lab\nnodes: 1\nsecret_file: secret\n" + strings.ReplaceAll(text, "$DIR", n.dir)
	cfg, err := config.Parse(config.Bundle{Main: []byte(text), Files: map[string][]byte{
		"page": []byte("hello"), "password": []byte("sesame\n"), "wrong": []byte("barley"),
	}}, n.dir)
	must(n.t, err)
	return cfg
}

// app is replica 0 of a service with these keys, one a line.
func (n *node) app(keys ...string) runner.Wanted {
	n.t.Helper()
	return wanted(n.config("services:\n  app:\n    " + strings.Join(keys, "\n    ")))
}

func wanted(cfg *config.Config) runner.Wanted {
	s := cfg.Services[0]
	return runner.Wanted{Key: runner.Key{Service: s.Name, Version: s.Version}, Workload: &s.Workload, Count: 1}
}

func script(text string) string { return "command: [sh, -c, " + strconv.Quote(text) + "]" }

func (n *node) set(wanted ...runner.Wanted) { n.Set(wanted) }

// await waits until a replica is in a state, with these words in its reason.
func (n *node) await(w runner.Wanted, state runner.State, words ...string) (found runner.Replica) {
	n.t.Helper()
	labtest.Eventually(n.t, fmt.Sprintf("%s to be %s %q", w.Name(), state, words), func() bool {
		found = n.replica(w)
		return found.State == state && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(found.Reason, word) })
	})
	return found
}

func (n *node) replica(w runner.Wanted) runner.Replica {
	for _, r := range n.Replicas() {
		if r.Key == w.Key {
			return r
		}
	}
	return runner.Replica{}
}

func (n *node) awaitNone() {
	n.t.Helper()
	labtest.Eventually(n.t, "all replicas to end", func() bool { return len(n.Replicas()) == 0 })
}

func (n *node) log() (text string) {
	for _, line := range runner.Logs(n.dir+"/data", "n1", api.LogRequest{Service: "app"}).Lines {
		text += line.Stream + " " + line.Text + "\n"
	}
	return text
}

func (n *node) awaitLog(text string) {
	n.t.Helper()
	labtest.Eventually(n.t, fmt.Sprintf("%q in the log", text), func() bool { return strings.Contains(n.log(), text) })
}

// pids waits for a replica to write this many process IDs to $DIR/pids.
func (n *node) pids(count int) (pids []int) {
	n.t.Helper()
	labtest.Eventually(n.t, "the replica's processes", func() bool {
		data, _ := os.ReadFile(filepath.Join(n.dir, "pids"))
		pids = nil
		for _, field := range strings.Fields(string(data)) {
			pid, _ := strconv.Atoi(field)
			pids = append(pids, pid)
		}
		return len(pids) >= count
	})
	return pids[:count]
}

func stat(pid int) []string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return strings.Fields(string(data[strings.LastIndex(string(data), ")")+1:]))
}

func alive(pid int) bool { return len(stat(pid)) > 0 && stat(pid)[0] != "Z" }

// signalGuard signals the guard of the node's only replica.
func (n *node) signalGuard(sig syscall.Signal) {
	n.t.Helper()
	var sockets []string
	labtest.Eventually(n.t, "a single guard", func() bool {
		sockets, _ = filepath.Glob(n.dir + "/data/replicas/*/guard.sock")
		return len(sockets) == 1
	})
	conn, err := net.Dial("unix", sockets[0])
	must(n.t, err)
	defer conn.Close()
	var report guard.Report
	must(n.t, json.NewDecoder(conn).Decode(&report))
	must(n.t, syscall.Kill(report.Guard, sig))
}

func awaitEnd(t *testing.T, pids ...int) {
	t.Helper()
	labtest.Eventually(t, fmt.Sprint("the end of the processes ", pids), func() bool { return !slices.ContainsFunc(pids, alive) })
}

func get(t *testing.T, port uint16, path string) string {
	t.Helper()
	client := http.Client{Timeout: labtest.Patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(fmt.Sprintf("http://127.0.0.1:%d%s", port, path))
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return string(body)
}

// lease keeps extending a replica's lease until it is in a state, and returns
// the last deadline.
func (n *node) lease(w runner.Wanted, state runner.State) (deadline time.Time) {
	n.t.Helper()
	labtest.Eventually(n.t, fmt.Sprintf("%s to be %s under a lease", w.Name(), state), func() bool {
		const length = lease.StopMargin + 2*time.Second
		w.Lease, deadline = lease.Grant(guard.Now(), length), time.Now().Add(length)
		n.set(w)
		r := n.replica(w)
		return r.State == state && r.Fence == w.Fence
	})
	return deadline
}

func needRoot(t *testing.T) {
	t.Helper()
	if users, _ := os.ReadFile("/proc/self/uid_map"); !strings.Contains(string(users), "4294967295") || os.Geteuid() != 0 {
		labtest.Unavailable(t, "this needs root; run scripts/test")
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
