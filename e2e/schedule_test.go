package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"drover/internal/api"
	"drover/internal/lab/labtest"
)

// awaitLayout waits until the node's copy of the schedule is by service, or is not.
func (n *node) awaitLayout(byService bool) {
	n.t.Helper()
	labtest.Eventually(n.t, "the schedule's other layout", func() bool {
		records, err := os.ReadFile(filepath.Join(n.drover.DataDir(), "records.json"))
		return err == nil && strings.Contains(string(records), `"schedules/services/web"`) == byService
	})
}

func (n *node) scalesWeb(replicas int) {
	n.t.Helper()
	n.cli("scale", "web", strconv.Itoa(replicas), "--no-wait")
	n.awaitService("web", "scaled", func(s api.Service) bool { return s.Ready == replicas && len(s.Replicas) == replicas })
}

func TestScheduleMigratesInARollingUpgradeAndBack(t *testing.T) {
	h := stored(t, plan{previous: true, config: "services: {web: {" + idle + "}, lone: {exclusive: true, " + idle + "}}"})
	n1, n2, n3 := h.nodes[0], h.nodes[1], h.nodes[2]
	ready := func(s api.Service) bool { return s.Ready == 1 }
	web, lone := n1.awaitService("web", "ready", ready), n1.awaitService("lone", "ready", ready)
	snapshot := filepath.Join(h.Dir(), "snapshot.db")
	n1.cli("store", "snapshot", snapshot)

	for i, n := range h.nodes {
		n3.awaitLayout(false)
		n.upgrade()
		h.awaitStore(3, 0)
		n3.scalesWeb(2 + i)
	}
	n3.awaitLayout(true)
	// A pause of the overloaded machine may cost a lease, but never the assignment.
	if now := n1.awaitService("lone", "ready", ready); now.Replicas[0].Fence != lone.Replicas[0].Fence {
		t.Errorf("the exclusive replica was %+v, and is %+v", lone, now)
	}
	if now := n1.awaitService("web", "ready", func(s api.Service) bool { return s.Ready == 4 }); fresh(web, now) != 3 {
		t.Errorf("web was %+v, and is %+v", web, now)
	}

	t.Log("restoring the previous release's snapshot")
	n1.cli("store", "restore", "--yes", snapshot)
	n1.awaitService("web", "restored", func(s api.Service) bool { return s.Wanted == 1 && len(s.Replicas) == 1 })
	n1.awaitLayout(true)

	t.Log("one node goes back")
	n2.stop()
	n2.installPrevious()
	n2.start()
	n2.awaitLayout(false)
	h.awaitStore(3, 0)
	n2.scalesWeb(3)
}

func TestTooManyReplicasAreRefusedAndAStoredRevisionWithThemStopsNothing(t *testing.T) {
	const huge = "{replicas: 3000, where: {pool: none}, " + idle + "}"
	h := stored(t, plan{previous: true, size: 1, config: "services: {web: {" + idle + "}, a: " + huge + ", b: " + huge + "}"})
	n := h.nodes[0]
	n.upgrade()
	n.scalesWeb(1)
	says(t, n.cli("status"), "2980 more replicas of a wait")
	says(t, n.refuses("scale", "a", "3001"), "6002 replicas together, and a cluster may have 5000")
	checked, err := h.web.Host.Run(exec.Command(binary(), "check", n.drover.ConfigFile()))
	says(t, fmt.Sprint(checked, err), "6001 replicas together", "exit status 1")
	n.cli("scale", "a", "2000", "--no-wait")
	n.cli("apply", h.file(h.render("services: {web: {replicas: 2, "+idle+"}}")))
	n.scalesWeb(2)
	says(t, n.refuses("apply", h.file(h.render("services: {web: {replicas: 251, "+idle+"}}"))), "250 for each node")
}
