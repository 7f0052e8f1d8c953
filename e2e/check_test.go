package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"drover/internal/lab/labtest"
	"drover/internal/lab/traffic"
)

// checked starts a cluster whose address depends on a server on each node.
func checked(t *testing.T, more string) (*herd, map[*node]*traffic.Backend) {
	h := prepare(t, plan{config: `
addresses:
  front:
    ip: 198.51.100.100
    check: {http: "http://127.0.0.1:10254/readyz", interval: 200ms, timeout: 2s}
    ` + more + webBalancer})
	servers := h.serveOnNodes(10254)
	h.start()
	h.settle()
	return h, servers
}

func TestFailingCheckMovesTheAddressForGood(t *testing.T) {
	h, servers := checked(t, "")
	old := h.holder(front)
	servers[old].SetReady(false)
	h.successor(old).awaitUnfit(old, "503")

	unnoticed := h.calm()
	servers[old].SetReady(true)
	h.settle()
	time.Sleep(aWhile)
	unnoticed()
}

func TestAddressStaysWhenAllChecksFail(t *testing.T) {
	h, servers := checked(t, "")
	holder, b, c := h.roles()
	unnoticed := h.calm()
	for _, n := range []*node{b, c, holder} {
		servers[n].SetReady(false)
		holder.awaitUnfit(n, "503")
	}
	time.Sleep(aWhile)
	unnoticed()
}

func TestAddressCanBeReleasedWhenAllChecksFail(t *testing.T) {
	h, servers := checked(t, "when_all_fail: release")
	for _, server := range servers {
		server.SetReady(false)
	}
	for _, n := range h.nodes {
		n.awaitUnfit(n, "503")
	}
	labtest.Eventually(t, "all nodes to let go", func() bool { return len(h.Holders(front)) == 0 })
	labtest.Consistently(t, aWhile, "no node has the address", func() bool { return len(h.Holders(front)) == 0 })

	servers[h.nodes[1]].SetReady(true)
	h.servedThrough(h.nodes[1], h.from(h.client, front))
}

func TestHangingCheckCommandFailsAndLeavesNoChildren(t *testing.T) {
	h := prepare(t, plan{config: `
addresses:
  front:
    ip: 198.51.100.100
    check: {command: [/bin/sh, $DIR/check], interval: 200ms, timeout: 1s, fall: 3}` + webBalancer})
	h.write("check", `
me=$(dirname "$0")/$(uname -n)
rm "$me.slow" 2>/dev/null && exec sleep 5
[ -s "$me.hang" ] || exit 0
trap '' TERM
sleep 600 &
echo $$ $! >>"$me.pids"
wait
`)
	h.start()
	h.settle()
	old := h.holder(front)

	unnoticed := h.calm()
	h.write(old.Name+".slow", "once")
	labtest.Eventually(t, "the slow run", func() bool { return h.read(old.Name+".slow") == "" })
	time.Sleep(aWhile)
	unnoticed()

	h.write(old.Name+".hang", "always")
	h.successor(old)
	h.write(old.Name+".hang", "")
	h.settle()
	pids := strings.Fields(h.read(old.Name + ".pids"))
	if len(pids) == 0 {
		t.Fatal("the address moved before the check hung")
	}
	for _, pid := range pids {
		labtest.Eventually(t, "the end of process "+strconv.Quote(pid), func() bool {
			_, err := os.Stat(filepath.Join("/proc", pid, "ns/net")) // a zombie has none
			return err != nil
		})
	}
}

func TestNoExecRunsNoCheckOfABackend(t *testing.T) {
	h := prepare(t, plan{size: 1, config: `
balancers:
  web:
    listen: ":80"
    mode: http
    backends: [$WEB]
    check: {command: [/bin/touch, $DIR/ran]}
    routes: [{path: /own, backends: [$WEB], check: {command: [/bin/touch, $DIR/ran]}}]`})
	h.nodes[0].drover.Flags = []string{"--no-exec"}
	h.start()
	h.awaitBackends("web", "up", 1)
	h.awaitBackends("web/route1", "up", 1)
	if _, err := os.Stat(h.Dir() + "/ran"); err == nil {
		t.Error("the command has run")
	}
}
