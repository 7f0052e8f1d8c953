package e2e

import (
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"drover/internal/api"
	"drover/internal/lab/labtest"
)

var scaleTrials = flag.Int("scale-trials", 2, "how often to scale from 12 replicas to 3")

const idle = `command: [/bin/sleep, "3600"]`

func TestScaleDownLeavesOneInEachZone(t *testing.T) {
	config := `labels: {"n[12]": {zone: a}, "n[34]": {zone: b}, "n[56]": {zone: c}}
store: {where: {zone: a}}
services: {web: {replicas: 12, spread: [zone, node], ` + idle + `}}`
	h := prepare(t, plan{config: config, size: 6})
	h.start()
	for trial := range *scaleTrials {
		n := h.nodes[trial%6]
		before := h.awaitSpread("web", "2/2/2/2/2/2")
		says(t, n.cli("scale", "web", "3"), "web has 3 of 3 replicas ready")
		after, zones := n.status().Services[0], map[int]bool{}
		for _, r := range after.Replicas {
			zones[slices.Index(h.nodes, h.named(r.Node))/2] = true
		}
		if len(after.Replicas) != 3 || len(zones) != 3 || fresh(before, after) != 0 {
			t.Fatalf("trial %d went from %+v to %+v", trial, before, after)
		}
		if trial == 0 {
			says(t, n.cli("apply", h.file(h.render(config))), "unchanged")
			recounted := h.file(h.render(strings.Replace(config, "replicas: 12", "replicas: 9", 1)))
			says(t, n.cli("plan", recounted), "ends `drover scale web 3`", "service web: starts web-")
			says(t, n.cli("whatif", "zone=a"), "Without n1, n2", "loses its quorum", "keeps 2 of its 3")
			says(t, n.cli("whatif", "zone=b"), "keeps its quorum", "recovers to 3 of 3")
			says(t, n.refuses("scale", "wbe", "3"), `no service is named "wbe"`)
			says(t, n.cli("rollback"), "made revision")
		} else {
			n.cli("scale", "web", "12")
		}
	}
}

func TestReplicasOutliveTheQuorumAndReturnToANode(t *testing.T) {
	h := scheduling(t, "services: {web: {replicas: 6, "+idle+"}}")
	n1, n2, n3 := h.nodes[0], h.nodes[1], h.nodes[2]
	first := h.awaitSpread("web", "2/2/2")
	n1.kill()
	n2.kill()
	n3.awaitService("web", "frozen", func(s api.Service) bool { return s.State == api.ServiceFrozen })
	n1.start()
	n2.start()
	if now := h.awaitSpread("web", "2/2/2"); fresh(first, now) != 0 {
		t.Fatalf("a lost quorum changed %+v to %+v", first, now)
	}

	n1.PowerOff()
	crowded := h.awaitSpread("web", "0/3/3")
	n1.PowerOn()
	n1.start()
	even := n2.awaitService("web", "even again", func(s api.Service) bool {
		// The copies that n1 had before its power went are listed until it reports.
		live := slices.DeleteFunc(slices.Clone(s.Replicas), func(r api.Replica) bool {
			return r.Node == "n1" && r.State != "starting" && r.State != "ready"
		})
		if len(live) > 7 {
			t.Errorf("two moves at once: %+v", s)
		}
		return s.State == api.ServiceSteady && h.spread(s) == "2/2/2"
	})
	if moves := strings.Count(n2.cli("events"), "starts on n1: that spreads"); moves != 2 || fresh(crowded, even) != 2 {
		t.Errorf("%d moves led from %+v to %+v", moves, crowded, even)
	}
}

func TestRolloutDrainAndScaleDownFailNoRequest(t *testing.T) {
	config := func(role, rules string) string {
		return `addresses: {front: 198.51.100.100}
balancers: {web: {listen: "front:80", backends: [{service: web}]}}
services: {web: {replicas: 3, min_ready: 1s, ` + rules + program(role) + "}}"
	}
	const apart = "max_per: {node: 1}, "
	h := scheduling(t, config("v1", apart))
	n1, n2 := h.nodes[0], h.nodes[1]
	v1, client := h.awaitSpread("web", "1/1/1"), h.from(h.client, front)
	h.served(client)
	probe := client.Probe(probeEvery)
	t.Cleanup(func() { probe.Stop() })
	rollOut := func(role, rules string, until api.ServiceState) api.Service {
		n1.cli("apply", h.file(h.render(config(role, rules))))
		return n1.awaitService("web", string(until), func(s api.Service) bool {
			// A busy machine can make a node seem down for a moment.
			if s.Ready < 2 && !slices.ContainsFunc(s.Replicas, func(r api.Replica) bool { return r.State == "unknown" }) {
				t.Errorf("on the way to %s: %+v", role, s)
			}
			return s.State == until
		})
	}

	v2 := rollOut("v2", apart, api.ServiceSteady)
	if h.spread(v2) != "1/1/1" || fresh(v1, v2) != 3 || h.served(client).Backend != "v2" {
		t.Fatalf("the rollout led from %+v to %+v", v1, v2)
	}
	n1.awaitService("web", "proved", func(s api.Service) bool { return s.Good == s.Version })
	rollOut("broken", apart, api.ServiceHalted)
	halted := n1.awaitService("web", "whole again", func(s api.Service) bool { return s.Ready == 3 && len(s.Replicas) == 3 })
	if halted.State != api.ServiceHalted || fresh(v2, halted) != 2 {
		t.Fatalf("the broken version, tried on two nodes, led from %+v to %+v", v2, halted)
	}
	n2.awaitWarning("service-halted", nil)
	n2.cli("rollback")
	if back := h.awaitSpread("web", "1/1/1"); fresh(halted, back) != 0 {
		t.Fatalf("the rollback led from %+v to %+v", halted, back)
	}

	rollOut("v2", "", api.ServiceSteady)
	n2.cli("scale", "web", "1")
	only := h.named(n2.status().Services[0].Replicas[0].Node)
	n2.awaitWarning("service-at-risk", nil)
	n2.cli("drain", only.Name)
	if now := n2.status().Services[0]; len(now.Replicas) != 1 || now.Ready != 1 || now.Replicas[0].Node == only.Name {
		t.Errorf("drain returned with %+v", now)
	}
	report := probe.Stop()
	t.Logf("%d requests", report.Tried())
	if len(report.Failures) > 0 {
		t.Errorf("%d requests failed; the first: %v", len(report.Failures), report.Failures[0])
	}
}

func TestDataWaitsUntilItIsAbandoned(t *testing.T) {
	h := scheduling(t, `services:
  db: {replicas: 1, data: true, replace_after: 1s, `+idle+`}
  absent: {command: [/no/such/program]}`)
	home := h.named(h.nodes[0].awaitService("db", "ready", func(s api.Service) bool { return s.State == api.ServiceSteady }).Replicas[0].Node)
	other := h.except(home)[0]
	waits := func(reason string) {
		other.awaitService("db", reason, func(s api.Service) bool {
			return len(s.Replicas) == 1 && s.Replicas[0].State == "waiting" && strings.Contains(s.Replicas[0].Reason, reason)
		})
	}
	says(t, other.cli("status"), "absent-0: waiting: n1, n2, n3: ", "/no/such/program")
	other.cli("drain", "--force", home.Name)
	waits("has its data, but it is drained")
	other.cli("resume", home.Name)
	other.awaitService("db", "back home", func(s api.Service) bool { return s.Ready == 1 && s.Replicas[0].Node == home.Name })
	home.PowerOff()
	waits("has its data, but it is down")
	says(t, other.refuses("abandon", "db-7", "--yes"), "db-7")
	says(t, other.cli("abandon", "db-0", "--yes"), "no longer tied to "+home.Name)
	other.awaitService("db", "moved", func(s api.Service) bool { return s.Ready == 1 && s.Replicas[0].Node != home.Name })
}

func TestExclusiveReplicaNeverRunsTwice(t *testing.T) {
	for name, fault := range map[string]func(h *herd, n *node) (mend func()){
		"partition": func(h *herd, n *node) func() {
			h.Partition(hostsOf(n), hostsOf(h.except(n)...))
			return h.Heal
		},
		"SIGKILL": func(_ *herd, n *node) func() { n.kill(); return n.start },
		"SIGSTOP": func(h *herd, n *node) func() {
			must(h.t, n.drover.Keeper.Signal(syscall.SIGSTOP))
			return func() { must(h.t, n.drover.Keeper.Signal(syscall.SIGCONT)) }
		},
		"restore": func(h *herd, n *node) func() {
			snapshot := filepath.Join(h.Dir(), "snapshot.db")
			h.nodes[2].cli("store", "snapshot", snapshot)
			n.cli("drain", n.Name)
			h.nodes[2].cli("store", "restore", snapshot, "--yes")
			return func() {}
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := scheduling(t, "services: {cron: {replace_after: 1s, "+program("ledger")+"}}")
			steady := func(n *node, above uint64) api.Replica {
				return n.awaitService("cron", fmt.Sprint("ready above ", above), func(s api.Service) bool {
					return s.State == api.ServiceSteady && len(s.Replicas) == 1 && s.Replicas[0].Fence > above
				}).Replicas[0]
			}
			first := steady(h.nodes[0], 0)
			holder := h.named(first.Node)
			if name == "restore" {
				first.Fence += 1000 // past that of the move, too
			}
			mend := fault(h, holder)
			steady(h.except(holder)[0], first.Fence)
			mend()
			last := steady(holder, first.Fence)
			labtest.Eventually(t, "the last run to write", func() bool { return strings.Contains(h.read("ledger"), fmt.Sprint(last.Fence, " ")) })

			// Each run appends many times a second, so two that overlap interleave.
			runs, highest := slices.Compact(strings.Split(strings.TrimSpace(h.read("ledger")), "\n")), uint64(0)
			for i, run := range runs {
				var fence uint64
				if _, err := fmt.Sscan(run, &fence); err != nil || fence < highest || slices.Contains(runs[:i], run) {
					t.Fatalf("runs overlap, or their numbers fall: %q", runs[:i+1])
				}
				highest = fence
			}
			t.Logf("fencing numbers and PIDs: %q", runs)
			if len(runs) < 2 {
				t.Error("the replica never moved")
			}
		})
	}
}
