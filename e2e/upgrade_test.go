package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/lab/labtest"
)

// upgradable starts a cluster in which each node runs its own copy of drover.
// Commands keep using the binary under test, whatever becomes of the copy.
func upgradable(t *testing.T) *herd {
	h := prepare(t, plan{config: oneAddress})
	for _, n := range h.nodes {
		n.replaceBinary(binary())
		n.drover.Binary = n.installed()
		n.start()
		n.drover.Binary = binary()
	}
	h.settle()
	return h
}

func (n *node) installed() string { return filepath.Join(n.Dir(), "drover") }

// replaceBinary leaves the writing to another process. A file that this one had
// open could leak into a parallel test's fork, and then be "busy" when run.
func (n *node) replaceBinary(with string) {
	n.t.Helper()
	n.Run("install", with, n.installed())
}

// runsInstalled reports whether the process runs the file that is installed now.
func (n *node) runsInstalled(pid int) bool {
	installed, err := os.Stat(n.installed())
	must(n.t, err)
	running, err := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
	return err == nil && os.SameFile(installed, running)
}

func TestUpgradeInPlaceGoesUnnoticed(t *testing.T) {
	h := upgradable(t)
	unnoticed := h.calm()
	for _, n := range h.nodes {
		// An upgrade is no reload: this edit must not take effect.
		must(t, n.drover.Configure(h.render(strings.Replace(oneAddress, "front:80", "front:81", 1))))
		n.replaceBinary(binary())
		n.cli("upgrade")
		if !n.runsInstalled(n.drover.Keeper.PID()) || !slices.ContainsFunc(n.workers(), n.runsInstalled) {
			t.Errorf("%s does not run the new binary", n)
		}
		h.settle()
	}
	h.served(h.from(h.client, front))
	unnoticed()

	for _, n := range h.nodes {
		labtest.Eventually(t, "the old worker of "+n.Name+" to end", func() bool { return len(n.workers()) == 1 })
	}
	old := h.holder(front)
	old.PowerOff()
	h.successor(old)
}

func TestKeeperThatFailsAfterItsWorkerStartedGoesBack(t *testing.T) {
	h := upgradable(t)
	holder := h.holder(front)
	unnoticed := h.calm()
	tooLong := "--label=a=" + strings.Repeat("x", 1000) // a worker skips it, a keeper refuses it
	h.write("picky", fmt.Sprintf("#!/bin/sh\nexec %s \"$@\" %s\n", binary(), tooLong))
	holder.replaceBinary(filepath.Join(h.Dir(), "picky"))
	if said := holder.refuses("upgrade"); !strings.Contains(said, "the old keeper serves on") {
		t.Errorf("upgrade said %q", said)
	}
	holder.replaceBinary(binary())
	holder.cli("upgrade")
	h.settle()
	unnoticed()
}

func TestUpgradeKeepsADrainAndASharedPort(t *testing.T) {
	h := prepare(t, plan{config: strings.Replace(oneAddress, "backends", "share_port: true, backends", 1)})
	h.start()
	h.settle()
	unnoticed := h.calm()
	holder, standby, _ := h.roles()
	standby.cli("drain", standby.Name)
	for _, n := range h.nodes {
		n.cli("upgrade")
	}
	holder.awaitState(standby, api.NodeDrained)
	time.Sleep(aWhile)
	unnoticed()
}

func TestKeeperThatRefusesTheCommandLineIsNeverExecuted(t *testing.T) {
	h := upgradable(t)
	holder := h.holder(front)
	unnoticed := h.calm()
	h.write("picky", fmt.Sprintf("#!/bin/sh\nexec %s \"$@\" --gone\n", binary()))
	holder.replaceBinary(filepath.Join(h.Dir(), "picky"))
	if said := holder.refuses("upgrade"); !strings.Contains(said, "unknown flag: --gone") {
		t.Errorf("upgrade said %q", said)
	}
	unnoticed()
}

func TestReloadSignalsDuringAnUpgradeKillNothing(t *testing.T) {
	h := running(t, oneAddress)
	holder := h.holder(front)
	unnoticed := h.calm()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			_ = holder.drover.Keeper.Signal(syscall.SIGHUP)
		}
	}()
	holder.cli("upgrade")
	stop()
	unnoticed()
}

func TestUpgradeSendsNothingToABackendThatIsNotReady(t *testing.T) {
	h := prepare(t, plan{size: 1, config: `addresses: {front: 198.51.100.100}
balancers:
  web: {listen: "front:80", backends: ["$WEB", {nodes: all, port: 8080}], check: {http: /readyz}}`})
	n, client := h.nodes[0], h.from(h.client, front)
	h.serve(n.Host, 8080).SetReady(false)
	n.start()
	h.spreadOver(client, "web")
	probe := client.Probe(2 * time.Millisecond)
	for range 3 {
		n.cli("upgrade")
	}
	for _, answer := range probe.Stop().Answers {
		if answer.Backend != "web" {
			t.Fatalf("a request reached %s", answer.Backend)
		}
	}
}

func TestBrokenNewBinaryLeavesTheOldOneServing(t *testing.T) {
	h := upgradable(t)
	holder := h.holder(front)
	workers := holder.workers()
	unnoticed := h.calm()
	for _, broken := range []string{"#!/bin/sh\nexit 3\n", "#!/bin/sh\nexit 0\n", "\x7fELF, cut short"} {
		h.write("broken", broken)
		holder.replaceBinary(filepath.Join(h.Dir(), "broken"))
		holder.refuses("upgrade")
		if got := holder.workers(); !slices.Equal(got, workers) {
			t.Errorf("after %q the workers are %v, want %v", broken, got, workers)
		}
	}
	holder.replaceBinary(binary())
	holder.cli("upgrade")
	h.settle()
	unnoticed()
}
