package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/lab"
	"drover/internal/lab/labtest"
)

// besideKeepalived gives the cluster the VRRP priority 100.
const besideKeepalived = `
addresses:
  front: {ip: 198.51.100.100, vrrp: {id: 60, multicast: true, password: sesame}}` + webBalancer

// keepalived starts the real program, for front, on a host that serves port 80
// itself.
func (h *herd) keepalived(host *labtest.Host, priority int) *lab.Process {
	h.t.Helper()
	labtest.Need(h.t, "keepalived")
	name := host.Name + ".keepalived"
	h.write(name+".conf", fmt.Sprintf(`vrrp_instance front {
	interface eth0
	virtual_router_id 60
	priority %d
	authentication {
		auth_type PASS
		auth_pass sesame
	}
	virtual_ipaddress {
		%s
	}
}
`, priority, front))
	path := filepath.Join(h.Dir(), name)
	return host.Start("keepalived", "--dont-fork", "--log-console", "--no-syslog", "--vrrp",
		"--use-file", path+".conf", "--pid", path+".pid", "--vrrp_pid", path+".vrrp.pid")
}

func (h *herd) heldBy(host *labtest.Host) {
	h.t.Helper()
	labtest.Eventually(h.t, host.Name+" alone to answer for front", func() bool {
		return slices.Equal(h.answering(front), []string{host.Name})
	})
}

func TestMigrationFromKeepalivedOneNodeAtATime(t *testing.T) {
	h := prepare(t, plan{config: besideKeepalived})
	var daemons []*lab.Process
	for i, n := range h.nodes {
		daemons = append(daemons, h.keepalived(n.Host, 110+10*i))
	}
	master := h.nodes[2]
	h.heldBy(master.Host)
	replace := func(i int) {
		must(t, daemons[i].Signal(syscall.SIGTERM))
		<-daemons[i].Done()
		h.nodes[i].start()
	}
	for i, n := range h.nodes[:2] {
		replace(i)
		n.awaitStatus("keepalived as the master", func(s api.Status) bool {
			return s.Addresses[0].Reason == "the VRRP router "+master.IP().String()+" has it"
		})
		h.heldBy(master.Host)
	}
	replace(2)
	h.settle()
	h.served(h.from(h.client, front))

	unnoticed := h.calm()
	h.reload(oneAddress)
	time.Sleep(aWhile)
	unnoticed()
}

func TestKeepalivedBackupSleepsThroughTheClustersOwnMoves(t *testing.T) {
	h := running(t, besideKeepalived)
	h.keepalived(h.web, 50)
	claims := h.claims(front)
	noneLost := h.load(h.from(h.client, front))
	holder, standby, _ := h.roles()
	holder.cli("upgrade")
	h.move(standby)
	time.Sleep(aWhile)
	noneLost()
	standby.PowerOff()
	h.successor(standby)
	time.Sleep(2 * aWhile)
	if slices.ContainsFunc(claims.Frames(), h.web.Sent) {
		t.Error("keepalived took the address")
	}
}

func TestKeepalivedWithAHigherPriorityTakesOverAndGivesBack(t *testing.T) {
	h := running(t, besideKeepalived)
	h.keepalived(h.web, 150)
	h.heldBy(h.web)
	h.web.Block()
	h.holder(front)
	h.web.Unblock()
	h.heldBy(h.web)
	for _, n := range h.nodes {
		n.awaitRelease(front)
	}
}

func TestDrainedClusterLeavesTheAddressToKeepalived(t *testing.T) {
	h := prepare(t, plan{config: besideKeepalived, size: 1})
	h.start()
	only := h.holder(front)
	h.keepalived(h.web, 50)
	only.cli("drain", only.Name)
	h.heldBy(h.web)
	labtest.Consistently(t, 2*aWhile, "keepalived to keep the address", func() bool { return !only.Has(front) })
	only.cli("resume", only.Name)
	h.holder(front, only)
	only.stop()
	h.heldBy(h.web)
}
