package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"drover/internal/api"
	"drover/internal/lab/labtest"
)

// rootsServices work under the previous release, where a process with no `user` is
// root. The first gets its credentials as that release's kubernetes preset does.
const rootsServices = `
services:
  client:
    #user: root
    command: [sh, -c, 'drover store credentials etcd --name client && exec "$0" "$@"', sleep, 600]
  db:
    data: true
    command: [sh, -ec, 'umask 077; id -u >>${DATA_DIR}/users; echo users $(cat ${DATA_DIR}/users) end; exec sleep 600']
    check: {command: [test, -w, "${DATA_DIR}/users"], interval: 100ms, timeout: 1m}
`

// startPrevious runs rootsServices on one node of the previous release.
func startPrevious(t *testing.T) *node {
	t.Helper()
	n := prepare(t, plan{size: 1, previous: true, config: rootsServices}).nodes[0]
	bin, err := os.MkdirTemp("", "bin")
	must(t, err)
	must(t, os.Symlink(n.installed(), bin+"/drover"))
	n.drover.Env = []string{"PATH=" + bin + ":" + os.Getenv("PATH")}
	n.start()
	n.readyReplicas("client", 1)
	n.readyReplicas("db", 1)
	return n
}

// edit changes the node's config file, and tells nobody.
func (n *node) edit(from, to string) {
	n.t.Helper()
	text, err := os.ReadFile(n.drover.ConfigFile())
	must(n.t, err)
	must(n.t, n.drover.Configure(strings.Replace(string(text), from, to, 1)))
}

func (n *node) awaitReplaced(service string, gone int) api.Replica {
	n.t.Helper()
	return n.awaitService(service, "replaced", func(s api.Service) bool {
		return len(s.Replicas) == 1 && s.Replicas[0].State == "ready" && s.Replicas[0].PID != gone
	}).Replicas[0]
}

func TestAnUpgradeWaitsUntilServicesThatNeedRootSaySo(t *testing.T) {
	n := startPrevious(t)
	client, db := n.readyReplicas("client", 1)[0], n.readyReplicas("db", 1)[0]
	n.replaceBinary(binary())
	n.edit("#user: root", "user: root") // which counts only once it is applied
	says(t, n.refuses("upgrade"), "the old one serves on", "Add `user: root` to these services: client. ", "calls `drover store`")
	if n.runsInstalled(n.drover.Keeper.PID()) {
		t.Fatal("the new binary runs")
	}
	n.cli("apply", n.drover.ConfigFile())
	client = n.awaitReplaced("client", client.PID)
	n.upgrade()

	kept := n.awaitService("db", "still root's", func(s api.Service) bool {
		return len(s.Replicas) == 1 && strings.Contains(s.Replicas[0].Warning, "runs as root until its next start")
	}).Replicas[0]
	if kept.PID != db.PID || kept.State != "ready" {
		t.Fatalf("the upgrade made %+v of %+v", kept, db)
	}
	must(t, syscall.Kill(db.PID, syscall.SIGKILL))
	again := n.awaitReplaced("db", db.PID)
	var users []string
	labtest.Eventually(t, "its second run to speak", func() bool {
		log := n.cli("logs", "db")
		users = strings.Fields(log[strings.LastIndex(log, "| users"):])
		return len(users) > 4
	})
	if users[2] != "0" || users[3] == "0" || users[4] != "end" || again.Warning != "" {
		t.Errorf("it has run as %v, and is %+v", users, again)
	}

	// The key that replaces the call needs no root.
	n.edit("user: root", "store_credentials: etcd\n    min_ready: 0s")
	n.edit(`'drover store credentials etcd --name client && exec "$0" "$@"'`, `'test -r etcd/client.key && exec "$0" "$@"'`)
	n.cli("apply", n.drover.ConfigFile())
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.awaitReplaced("client", client.PID).PID))
	must(t, err)
	says(t, string(status), "NoNewPrivs:\t1")
}

func TestAColdStartSaysWhichServiceNeedsRoot(t *testing.T) {
	n := startPrevious(t)
	n.replaceBinary(binary())
	must(t, n.drover.PowerOff())
	must(t, n.drover.Boot())
	n.awaitService("client", "in want of root", func(s api.Service) bool {
		return len(s.Replicas) == 1 && s.Replicas[0].State == "restarting"
	})
	says(t, n.cli("status"), "calls `drover store`, but the control socket is root's", "give the service `user: root`")
	n.readyReplicas("db", 1)
	n.edit("#user: root", "user: root")
	n.cli("apply", n.drover.ConfigFile())
	n.awaitReplaced("client", 0)
}
