package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"drover/internal/api"
)

func TestALateCrashHaltsAndALostReplicaComesBackInTheGoodVersion(t *testing.T) {
	config := func(role, minReady string) string {
		return fmt.Sprintf("services: {web: {replicas: 2, replace_after: 3s, min_ready: %s, %s}}", minReady, program(role))
	}
	h := scheduling(t, "")
	n1, n2, n3 := h.nodes[0], h.nodes[1], h.nodes[2]
	n3.PowerOff()
	n1.awaitState(n3, api.NodeDown)
	n1.cli("apply", h.file(h.render(config("v1", "0s"))))
	h.awaitSpread("web", "1/1/0")
	good := n2.awaitService("web", "good", func(s api.Service) bool { return s.Good == s.Version })
	serving := func(s api.Service) (nodes []string) {
		for _, r := range s.Replicas {
			if r.Version == good.Version && r.State == "ready" {
				nodes = append(nodes, r.Node)
			}
		}
		slices.Sort(nodes)
		return nodes
	}

	kept := func(s api.Service) bool {
		return !slices.ContainsFunc(good.Replicas, func(old api.Replica) bool {
			return !slices.ContainsFunc(s.Replicas, func(r api.Replica) bool { return r.PID == old.PID })
		})
	}

	last := good.Version
	for _, role := range []string{"broken", "late"} {
		n1.cli("apply", h.file(h.render(config(role, "1h"))))
		halted := n2.awaitService("web", "halted", func(s api.Service) bool { return s.State == api.ServiceHalted && s.Version != last })
		last = halted.Version
		if !kept(halted) || halted.Good != good.Version {
			t.Fatalf("the %s version led from %+v to %+v", role, good, halted)
		}
	}

	// n3 has never seen the good version.
	n3.PowerOn()
	n3.start()
	h.awaitStore(3, 0)
	n1.PowerOff()
	n2.awaitService("web", "whole again", func(s api.Service) bool {
		return s.State == api.ServiceHalted && slices.Equal(serving(s), []string{"n2", "n3"})
	})
}

// gated is a database whose replicas become ready only while $DIR/open exists, and
// do not start if $DIR/broken does.
const gated = `services:
  db:
    replicas: 3
    data: true
    user: root
    command: [sh, -ec, 'test ! -e $DIR/broken; exec sleep 3600']
    check: {command: [test, -e, $DIR/open, -a, "!", -e, $DIR/broken], interval: 1h, timeout: 1m}
    ready_timeout: 1h`

func TestRebootsLeaveADatabaseItsMajority(t *testing.T) {
	h := scheduling(t, gated)
	n1 := h.nodes[0]
	h.write("open", "")
	h.awaitSpread("db", "1/1/1")
	ready := func(want int) {
		t.Helper()
		n1.awaitService("db", fmt.Sprint(want, " ready"), func(s api.Service) bool { return s.Ready == want })
	}

	// Of two drains at once, one is refused, and its node is left as it was.
	var drains sync.WaitGroup
	errs := make([]error, 2)
	for i := range errs {
		drains.Go(func() { _, errs[i] = h.nodes[i+1].drover.CLI("drain", h.nodes[i+1].Name) })
	}
	drains.Wait()
	first := slices.Index(errs, nil)
	if first < 0 || errs[1-first] == nil || !strings.Contains(errs[1-first].Error(), "no majority ready without it") {
		t.Fatalf("two drains at once give %v", errs)
	}
	drained, refused := h.nodes[first+1], h.nodes[2-first]
	n1.awaitState(refused, api.NodeUp)
	ready(2)
	says(t, n1.cli("whatif", refused.Name), "a drain would be refused")

	// The next drain waits for a replica that is starting, and so does resume.
	must(t, os.Remove(filepath.Join(h.Dir(), "open")))
	n1.cli("resume", "--no-wait", drained.Name)
	says(t, n1.refuses("drain", "--timeout", "1s", refused.Name), "cannot drain "+refused.Name)
	drains.Go(func() { _, errs[0] = n1.drover.CLI("drain", "--timeout", "1h", refused.Name) })
	n1.awaitService("db", "starting", func(s api.Service) bool {
		return slices.ContainsFunc(s.Replicas, func(r api.Replica) bool { return r.Node == drained.Name && r.PID != 0 })
	})
	h.write("open", "")
	drains.Wait()
	must(t, errs[0])
	n1.cli("resume", refused.Name)
	if now := n1.status().Services[0]; !slices.ContainsFunc(now.Replicas, func(r api.Replica) bool { return r.Node == refused.Name && r.State == "ready" }) {
		t.Fatalf("resume returned with %+v", now)
	}

	// Force takes the majority, and resume tells of a replica that does not come back.
	n1.cli("drain", drained.Name)
	n1.cli("drain", "--force", refused.Name)
	ready(1)
	h.write("broken", "")
	says(t, n1.refuses("resume", refused.Name), "takes part again, but db-", "it keeps exiting")
}

func TestADrainIsUndoneIfAnExclusiveReplicaWorksNowhereElse(t *testing.T) {
	h := scheduling(t, `services:
  mover:
    exclusive: true
    user: root
    command: [sh, -ec, '[ -e $DIR/home ] || echo ${NODE} >$DIR/home; grep -qx ${NODE} $DIR/home; exec sleep 3600']
    check: {command: [grep, -qx, "${NODE}", $DIR/home], timeout: 1m}`)
	ready := func(s api.Service) bool { return s.Ready == 1 && len(s.Replicas) == 1 }
	home := h.named(h.nodes[0].awaitService("mover", "ready", ready).Replicas[0].Node)
	says(t, home.refuses("drain", home.Name), "mover is not ready on any other node", "it keeps exiting")
	home.awaitService("mover", "back", func(s api.Service) bool { return ready(s) && s.Replicas[0].Node == home.Name })
}
