package e2e

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"drover/internal/keeper/privileged"
	"drover/internal/lab/labtest"
	"drover/internal/lab/pki"
)

// needsRights has what a worker cannot do by itself: a low port, a command, and the kernel path.
const needsRights = `
addresses: {front: 198.51.100.100}
balancers:
  web:
    listen: front:80
    backends: ["$WEB"]
    check: {command: [/bin/sh, -c, 'echo $(id -u) $DROVER_BACKEND_IP >>$DIR/checks; test ! -e $DIR/fail'], interval: 100ms, timeout: 1m}
  forwarded: {listen: "front:81", path: kernel, backends: ["$WEB"], check: {fall: 100}}
`

// rightsOf says what any thread of a process has that a worker must not.
func rightsOf(pid int) (rights []string) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid)) // the pattern is well formed
	if len(threads) == 0 {
		return []string{"no threads to look at"}
	}
	for _, thread := range threads {
		var id int
		_, _ = fmt.Sscan(filepath.Base(thread), &id) // else it has no status
		status := procStatus(id)
		if slices.Contains(strings.Fields(status["Uid"]+" "+status["Gid"]), "0") || status["Groups"] != "" || status["NoNewPrivs"] != "1" {
			rights = append(rights, fmt.Sprintf("the user %s, the groups %s %s, no_new_privs %s", status["Uid"], status["Gid"], status["Groups"], status["NoNewPrivs"]))
		}
		for _, set := range []string{"CapPrm", "CapEff", "CapInh", "CapAmb", "CapBnd"} {
			if status[set] != "0000000000000000" {
				rights = append(rights, set+" "+status[set])
			}
		}
	}
	return rights
}

// awaitConfinedWorker waits until the node has one worker, which has no rights.
func (n *node) awaitConfinedWorker() (pid int) {
	n.t.Helper()
	labtest.Eventually(n.t, "one worker, with no rights", func() bool {
		workers := n.workers()
		if len(workers) != 1 {
			return false
		}
		pid = workers[0]
		return len(rightsOf(pid)) == 0
	})
	return pid
}

// remembers reports whether a process has a text in its heap or stacks.
func remembers(t *testing.T, pid int, text string) bool {
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	must(t, err)
	defer memory.Close()
	for line := range strings.Lines(contentOf(t, fmt.Sprintf("/proc/%d/maps", pid))) {
		var (
			from, to int64
			access   string
		)
		if _, err := fmt.Sscanf(line, "%x-%x %s", &from, &to, &access); err != nil || access != "rw-p" {
			continue
		}
		content := make([]byte, to-from)
		n, _ := memory.ReadAt(content, from) // it may have been unmapped meanwhile
		if bytes.Contains(content[:n], []byte(text)) {
			return true
		}
	}
	return false
}

func TestTheWorkerHasNoRights(t *testing.T) {
	h := kernelHerd(t, plan{size: 1, config: needsRights + "webhook: http://127.0.0.1:1/not-for-the-worker"})
	n := h.nodes[0]
	closed := filepath.Join(h.Dir(), "closed")
	must(t, os.Mkdir(closed, 0o700))
	n.drover.Binary = filepath.Join(closed, "drover")
	n.Run("install", "-m", "700", binary(), n.drover.Binary)
	n.start()

	for _, when := range []string{"after the start", "after an upgrade"} {
		h.served(h.from(h.client, front))
		h.inKernel(h.fromTo(h.client, front, 81)).Close()
		pid := n.awaitConfinedWorker()
		user, _, _ := strings.Cut(procStatus(pid)["Uid"], " ")
		secretFile := filepath.Join(n.Dir(), "secret")
		said, err := exec.Command("setpriv", "--reuid="+user, "--regid="+user, "--clear-groups", "cat", secretFile).CombinedOutput()
		if err == nil || !strings.Contains(string(said), "cat: ") {
			t.Errorf("%s, opening the secret as the worker's user gives %q, %v", when, said, err)
		}
		if _, err := os.ReadFile(fmt.Sprintf("/proc/%d/root%s", pid, secretFile)); err == nil {
			t.Errorf("%s, the secret is among the files that the worker sees", when)
		}
		for text, known := range map[string]bool{"DROVER_BACKEND_IP >>": true, strings.TrimSpace(secret): false, "not-for-the-worker": false} {
			if remembers(t, pid, text) != known {
				t.Errorf("%s, whether the worker knows %q is not %t", when, text, known)
			}
		}
		held := n.Run("ls", "-l", fmt.Sprintf("/proc/%d/fd", pid))
		if !strings.Contains(held, "bpf-map") || strings.Contains(held, "bpf-prog") || strings.Contains(held, "bpf_link") {
			t.Errorf("%s, the worker has more or less of eBPF than the maps:\n%s", when, held)
		}
		if when == "after the start" {
			n.cli("upgrade")
		}
	}
	says(t, h.read("checks"), "0 "+h.web.IP().String())

	// The checks go on without the process that ran them, and its end costs no backend.
	var pids []int
	labtest.Eventually(t, "the privileged process", func() bool {
		pids, _ = n.drover.Keeper.Children(privileged.ChildCommand) // there are none then
		return len(pids) == 1
	})
	noneLost, before := h.load(h.from(h.client, front), h.fromTo(h.client, front, 81)), len(h.read("checks"))
	must(t, syscall.Kill(pids[0], syscall.SIGKILL))
	labtest.Eventually(t, "further checks", func() bool { return len(h.read("checks")) > before+100 })
	noneLost()
	h.write("fail", "")
	h.awaitBackends("web", "not-ready", 1)
}

func TestAChecksTokenIsRenewedThoughOnlyRootMayReadIt(t *testing.T) {
	h := prepare(t, plan{size: 1, config: "addresses: {front: 198.51.100.100}"})
	n, authority := h.nodes[0], pki.NewAuthority("lab")
	pair := authority.Issue("db.lab.example").PEM()
	certificate, err := tls.X509KeyPair(pair, pair)
	must(t, err)
	var sent atomic.Value
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { sent.Store(r.Header.Get("Authorization")) }))
	server.Listener.Close()
	server.Listener, server.TLS = n.Listen("tcp", "127.0.0.1:6443"), &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.StartTLS()
	defer server.Close()
	h.write("ca.pem", string(authority.CertPEM()))
	h.write("token", "first")
	must(t, os.Chmod(filepath.Join(h.Dir(), "token"), 0o600))
	must(t, n.drover.Configure(h.render(`balancers:
  db: {listen: ":80", backends: ["127.0.0.1:6443"], check: {https: /, host: db.lab.example, ca: $DIR/ca.pem, token_file: $DIR/token, interval: 100ms, timeout: 1m}}`)))
	n.start()
	for _, token := range []string{"first", "renewed"} {
		h.write("token", token)
		labtest.Eventually(t, "the token "+token, func() bool { return sent.Load() == "Bearer "+token })
	}
}

func TestAnUpgradeFromThePreviousReleaseTakesRootFromTheWorker(t *testing.T) {
	h := kernelHerd(t, plan{size: 1, previous: true, config: needsRights})
	n := h.nodes[0]
	n.start()
	h.served(h.from(h.client, front))
	h.inKernel(h.fromTo(h.client, front, 81)).Close()
	old := n.workers()[0]
	noneBroke, noneFailed := h.hold(h.from(h.client, front)), h.probe(h.from(h.client, front), h.fromTo(h.client, front, 81))
	flowHolds := h.hold(h.fromTo(h.client, front, 81))

	n.upgrade()
	labtest.Eventually(t, "a worker with no rights, beside the old one", func() bool {
		workers := n.workers()
		return len(workers) == 2 && slices.Contains(workers, old) && slices.ContainsFunc(workers, func(pid int) bool { return rightsOf(pid) == nil })
	})
	noneBroke()
	n.awaitConfinedWorker()
	noneFailed()
	h.inKernel(h.fromTo(h.client, front, 81)).Close()
	flowHolds()
	h.write("fail", "")
	h.awaitBackends("web", "not-ready", 1)
}
