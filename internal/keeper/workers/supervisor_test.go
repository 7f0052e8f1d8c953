package workers

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"drover/internal/api"
	"drover/internal/balancer"
	"drover/internal/child"
	"drover/internal/lab/labtest"
	"drover/internal/worker/protocol"
)

func TestTheNextWorkerGetsAllThatTheCrashedOneHad(t *testing.T) {
	b := newBench(t, nil)
	Set(b.Supervisor, protocol.Nodes, []balancer.Node{{Name: "n1"}})
	listen, first := b.run(), b.worker(0)
	found, refusing := netip.MustParseAddr("192.0.2.7"), netip.MustParseAddrPort("192.0.2.1:80")
	first.news <- protocol.News{
		Reach:   map[string]protocol.Reach{"web": {Checked: true}},
		Scanned: []netip.Addr{found}, Vetoes: balancer.Vetoes{"web": {refusing}},
	}
	labtest.Eventually(t, "the node to be ready", func() bool { return b.Condition() == api.Condition{} })
	client, err := net.Dial("tcp", listen.Addr.String())
	b.must(err)
	defer client.Close()

	b.must(first.Kill())
	second := b.worker(1)
	setup := second.lastSetup()
	if !second.knows("n1") || !slices.Contains(setup.Scanned, found) || !slices.Contains(setup.Vetoes["web"], refusing) {
		t.Errorf("its setup is %+v", setup)
	}
	second.mu.Lock()
	defer second.mu.Unlock()
	listener, err := net.FileListener(second.sockets[listen])
	b.must(err)
	defer listener.Close()
	waited, err := listener.Accept()
	b.must(err)
	defer waited.Close()
	if waited.RemoteAddr().String() != client.LocalAddr().String() {
		t.Errorf("it accepts %s, and not the client that waited", waited.RemoteAddr())
	}
}

func TestInputsReachTheCurrentWorkerAndRetiredOnes(t *testing.T) {
	b := newBench(t, nil)
	b.run()
	old := b.worker(0)
	Set(b.Supervisor, protocol.Nodes, []balancer.Node{{Name: "n1"}})
	labtest.Eventually(t, "the input to arrive", func() bool { return old.knows("n1") })

	b.must(b.Replace(t.Context(), child.Self))
	current := b.worker(1)
	if !current.knows("n1") || !old.has(func() bool { return old.retired }) {
		t.Fatal("the new worker has not taken over")
	}
	Set(b.Supervisor, protocol.Nodes, []balancer.Node{{Name: "n2"}})
	b.must(b.Flush(t.Context()))
	if !current.knows("n2") || !old.knows("n2") {
		t.Error("Flush has returned before both knew")
	}
	status, err := b.Status(t.Context())
	if err != nil || status[0].Connections != 2 {
		t.Errorf("the sum over both is %+v, %v", status, err)
	}
}

func TestFlushReportsAnInputThatTheWorkerRefuses(t *testing.T) {
	b := newBench(t, nil)
	b.run()
	Set(b.Supervisor, protocol.Input[int]{Name: "later"}, 1)
	if err := b.Flush(t.Context()); err == nil || !strings.Contains(err.Error(), "later") {
		t.Errorf("the error is %v", err)
	}
}

func TestAWorkerThatRefusesTheConfigReplacesNone(t *testing.T) {
	b := newBench(t, nil)
	b.run()
	old := b.worker(0)
	if err := b.Replace(t.Context(), brokenBinary); err == nil || !strings.Contains(err.Error(), "does not read the config") {
		t.Errorf("the error is %v", err)
	}
	if workers := b.workers(); len(workers) != 1 || workers[0].os != old || old.has(func() bool { return old.retired }) {
		t.Error("the old worker does not serve on")
	}
}

func TestAReloadKeepsASocketAndATakenPortIsAWarning(t *testing.T) {
	b := newBench(t, nil)
	listen := b.run()
	client, err := net.Dial("tcp", listen.Addr.String())
	b.must(err)
	defer client.Close()
	squatter, err := net.Listen("tcp", "127.0.0.1:0")
	b.must(err)
	defer squatter.Close()
	before := b.handoff().Sockets

	b.configure("balancers: {web: {listen: ['" + listen.Addr.String() + "', '" + squatter.Addr().String() + "'], backends: ['192.0.2.1:80']}}")
	if after := b.handoff().Sockets; !slices.Equal(before, after) {
		t.Errorf("the sockets were %v, and are %v", before, after)
	}
	if warnings := b.Warnings(); len(warnings) != 1 || !strings.Contains(warnings[0].Message, "another program uses that port") {
		t.Errorf("the warnings are %+v", warnings)
	}
	squatter.Close()
	labtest.Eventually(t, "the port to be taken over", func() bool { return len(b.Warnings()) == 0 })
}

func (b *bench) handoff() (handoff Handoff) {
	b.t.Helper()
	b.must(b.Suspend(func(h *Handoff) error {
		handoff = *h
		return nil
	}))
	return handoff
}
