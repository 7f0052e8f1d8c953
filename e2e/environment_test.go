package e2e

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/lab/labtest"
)

func TestProxyVariablesSteerNeitherTheStoreNorChecks(t *testing.T) {
	h := prepare(t, plan{config: `addresses: {front: 198.51.100.100}
balancers:
  web:
    listen: front:80
    backends: [$WEB]
    check: {command: [curl, -fsS, 'http://$WEB/'], timeout: 10s}
`})
	for _, n := range h.nodes {
		for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"} {
			n.drover.Env = append(n.drover.Env, name+"=http://"+h.web.IP().String()+":3128") // nothing listens there
		}
		n.drover.Env = append(n.drover.Env, "NO_PROXY=localhost", "no_proxy=localhost")
	}
	h.start()
	h.awaitStore(3, 0)
	for _, n := range h.nodes {
		n.cli("store", "snapshot", n.Dir()+"/snapshot") // a follower has to ask the leader
	}
	h.served(h.from(h.client, front))
}

func TestCrashedWorkerIsReplacedWhileTheLogIsStuck(t *testing.T) {
	h := prepare(t, plan{config: oneAddress, size: 1})
	n := h.nodes[0]
	reader, log, err := os.Pipe()
	must(t, err)
	defer reader.Close()
	defer log.Close()
	must(t, log.SetWriteDeadline(time.Now().Add(time.Second)))
	if _, err := log.Write(make([]byte, 1<<21)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the pipe is not full: %v", err)
	}
	must(t, syscall.SetNonblock(int(log.Fd()), false))
	cmd := exec.Command(n.drover.Binary, "run", "--config", n.drover.ConfigFile(), "--data", n.drover.DataDir())
	cmd.Stdout, cmd.Stderr = log, log
	n.drover.Keeper, err = n.drover.Host.Start(cmd)
	must(t, err)
	h.settle()

	must(t, n.drover.SignalWorkers(syscall.SIGQUIT)) // like a panic, it prints every stack
	labtest.Eventually(t, "the worker to end by itself", func() bool {
		time.Sleep(100 * time.Millisecond) // each question costs a process
		events, _ := n.drover.Events()
		return slices.ContainsFunc(events, func(e api.Event) bool { return strings.Contains(e.Message, "exit status 2") })
	})
	h.served(h.from(h.client, front))
	n.stop()
}
