package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/lab/labtest"
)

// admin sends a line to the node's admin socket, as socat does.
func (n *node) admin(line string) string {
	n.t.Helper()
	conn, err := net.Dial("unix", n.adminSocket())
	must(n.t, err)
	defer conn.Close()
	must(n.t, conn.SetDeadline(time.Now().Add(labtest.Patience)))
	_, err = fmt.Fprintln(conn, line)
	must(n.t, err)
	answer, err := io.ReadAll(conn)
	if !errors.Is(err, syscall.ECONNRESET) { // which follows the answer to a command that has failed
		must(n.t, err)
	}
	return string(answer)
}

func (n *node) adminSocket() string {
	return filepath.Join(filepath.Dir(n.drover.ConfigFile()), "admin.sock")
}

func TestDrainedBackendStaysDrained(t *testing.T) {
	const config = `
admin_socket: admin.sock
addresses: {front: 198.51.100.100}
balancers:
  web: {listen: "front:80", backends: [{address: "$WEB", name: a}, {address: "%s:8080", name: b, weight: %d}]}
`
	h := prepare(t, plan{})
	other := h.AddHost("other")
	h.serve(other, 8080)
	for _, n := range h.nodes {
		must(t, n.drover.Configure(h.render(fmt.Sprintf(config, other.IP(), 1))))
	}
	h.start()
	h.settle()
	h.awaitStore(3, 0)
	client := h.from(h.client, front)
	h.spreadOver(client, "other", "web")
	only := func(name string) {
		t.Helper()
		for range 10 {
			if got := h.served(client).Backend; got != name {
				t.Fatalf("%s answered, want only %s", got, name)
			}
		}
	}
	holder, standby, away := h.roles()
	if said := standby.refuses("backend", "drain", "web", "c"); !strings.Contains(said, "there are a, b") {
		t.Errorf("for an unknown backend it said %q", said)
	}
	streams := h.hold(client)
	away.stop()
	if said := standby.cli("backend", "drain", h.web.IP().String()); !strings.Contains(said, "is drained") {
		t.Errorf("it said %q", said)
	}
	only("other")
	streams()
	standby.cli("backend", "drain", "--wait", "web", "a")

	h.except(away)[0].awaitStatus("a as drained", func(s api.Status) bool { return s.Balancers[0].Backends[0].State == "drained" })
	must(t, holder.drover.Reload(h.render(fmt.Sprintf(config, other.IP(), 2))))
	holder.awaitStats("the new weight", func(s api.Stats) bool { return s.Pools[0].Backends[1].Weight == 2 })
	only("other")

	// The socket is the keeper's: the same one serves after a crash and an upgrade.
	before, err := os.Stat(holder.adminSocket())
	must(t, err)
	must(t, holder.drover.SignalWorkers(syscall.SIGKILL))
	only("other")
	h.settle(holder, standby)
	holder.cli("upgrade")
	if stat := holder.admin("show stat"); !strings.Contains(stat, "\nweb,a,") || !strings.Contains(stat, ",DRAIN,") {
		t.Errorf("show stat:\n%s", stat)
	}
	if after, err := os.Stat(holder.adminSocket()); err != nil || !after.ModTime().Equal(before.ModTime()) {
		t.Errorf("the admin socket was made anew (%v)", err)
	}
	only("other")

	// The node that was away catches up, and then knows it from its own disk.
	away.start()
	away.awaitStats("a as drained", func(s api.Stats) bool { return s.Pools[0].Backends[0].Admin == api.AdminDrain })
	labtest.Eventually(t, "the drain to be on its disk", func() bool {
		records, _ := os.ReadFile(filepath.Join(away.drover.DataDir(), "records.json"))
		return strings.Contains(string(records), "drain")
	})
	holder.kill()
	standby.kill()
	away.stop()
	away.start()
	h.holder(front, away)
	only("other")

	if said := away.admin("set server web/a state ready"); !strings.Contains(said, "quorum") {
		t.Errorf("without a quorum the admin socket said %q", said)
	}
	only("other")

	standby.start()
	for _, n := range []*node{away, standby} {
		n.awaitStatus("a quorum", func(s api.Status) bool { return s.Store.Quorum })
	}
	if said := away.admin("set server web/a state ready; disable server web/b; set server web/a weight 7"); said != "\n\n\n" {
		t.Errorf("the admin socket said %q", said)
	}
	only("web")
	standby.awaitStats("the socket's orders", func(s api.Stats) bool {
		a, b := s.Pools[0].Backends[0], s.Pools[0].Backends[1]
		return a.Admin == api.AdminReady && a.Weight == 7 && b.Admin == api.AdminMaint
	})
	standby.cli("backend", "resume", "web/b")
	standby.cli("backend", "resume", "a")
	h.spreadOver(client, "other", "web")
	if csv := standby.cli("stats", away.Name); !strings.HasPrefix(csv, "# pxname,svname,") || strings.Contains(csv, "MAINT") || strings.Contains(csv, ",UP,7,") {
		t.Errorf("stats:\n%s", csv)
	}
}
