package orphans

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"drover/internal/address"
	"drover/internal/mesh"
)

const self, peer = mesh.ID(1), mesh.ID(2)

var front, back = netip.MustParseAddr("192.0.2.100"), netip.MustParseAddr("192.0.2.101")

func to(ip netip.Addr, clientPort int) address.Connection {
	client := netip.AddrPortFrom(netip.MustParseAddr("192.0.2.7"), uint16(clientPort))
	return address.Connection{Server: netip.AddrPortFrom(ip, 443), Client: client}
}

// host is an Executor with its kernel, its election and its heirs.
type host struct {
	*Executor
	t *testing.T

	mu          sync.Mutex
	election    Election
	open        []address.Connection
	listings    int
	unreachable bool
	opened      chan<- address.Connection // nil while nothing is watched
	told        [][]address.Connection
	resets      map[address.Connection]int
}

func withHost(t *testing.T, test func(*host)) {
	synctest.Test(t, func(t *testing.T) {
		h := &host{t: t, resets: map[address.Connection]int{}}
		h.Executor = New(Options{
			Log: slog.New(slog.DiscardHandler), Self: self, Election: h.view, Tell: h.tell,
			Kernel: Kernel{h.Established, h.Connections, h.ProvokeResets, h.WatchOpenings}, TellOpened: h.tell,
		})
		go func() { _ = h.Run(t.Context()) }() // it ends with the test
		test(h)
		h.after(0, func() { h.election = Election{} })
		time.Sleep(time.Minute)
	})
}

func (h *host) view(context.Context) (Election, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.election, nil
}

func (h *host) tell(_ context.Context, _ mesh.Member, will Will) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.unreachable {
		return errors.New("no route")
	}
	h.told = append(h.told, will.Connections)
	return nil
}

func (h *host) Established() (int, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.open), true
}

func (h *host) Connections([]netip.Addr) ([]address.Connection, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.listings++
	return h.open, nil
}

func (h *host) ProvokeResets(_ netip.Addr, connections []address.Connection) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, c := range connections {
		h.resets[c]++
	}
	return nil
}

func (h *host) WatchOpenings(ctx context.Context, _ []netip.Addr, opened chan<- address.Connection) error {
	h.mu.Lock()
	h.opened = opened
	h.mu.Unlock()
	<-ctx.Done()
	return ctx.Err()
}

// after lets time pass, and then looks or makes a change.
func (h *host) after(d time.Duration, do func()) {
	time.Sleep(d)
	synctest.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

func (h *host) elect(e Election) {
	h.after(0, func() { h.election = e })
	h.Changed()
}

func (h *host) serve(open ...address.Connection) {
	h.after(0, func() { h.open = open })
	h.elect(Election{Served: []netip.Addr{front}, Heirs: []mesh.Member{{ID: peer}}})
}

func (h *host) tellsWithin(d time.Duration, want ...[]address.Connection) {
	h.t.Helper()
	var got [][]address.Connection
	h.after(d, func() { got, h.told = h.told, nil })
	if !slices.EqualFunc(got, want, slices.Equal) {
		h.t.Errorf("the heir is told %.300v, want %.300v", got, want)
	}
}

func (h *host) resetsExactly(connections ...address.Connection) {
	h.t.Helper()
	want := map[address.Connection]int{}
	for _, c := range connections {
		want[c] = len(rounds)
	}
	h.after(5*time.Second, func() {
		if !maps.Equal(h.resets, want) {
			h.t.Errorf("it resets %v, want %v", h.resets, want)
		}
	})
}

func TestHeirsHearOfLastingConnectionsAndOfTheirEnd(t *testing.T) {
	withHost(t, func(h *host) {
		lasting := []address.Connection{to(front, 1)}
		h.serve(to(front, 1), to(front, 2))
		h.after(lookEvery/2, func() { h.open = lasting })
		h.tellsWithin(retellEvery/2, lasting)
		h.tellsWithin(retellEvery, lasting) // in case it has restarted
		h.after(0, func() { h.open = nil })
		h.tellsWithin(3*retellEvery, nil)
	})
}

func TestAnHeirThatWasOutOfReachIsToldAtTheNextLook(t *testing.T) {
	withHost(t, func(h *host) {
		h.after(0, func() { h.unreachable = true })
		h.serve(to(front, 1))
		h.after(5*lookEvery, func() { h.unreachable = false })
		h.tellsWithin(2*lookEvery, []address.Connection{to(front, 1)})
	})
}

func TestAWillIsBounded(t *testing.T) {
	withHost(t, func(h *host) {
		var many []address.Connection
		for port := range maxConnections + 10 {
			many = append(many, to(front, port))
		}
		h.serve(many...)
		h.tellsWithin(3*lookEvery, many[:maxConnections])
	})
}

func TestANodeWithNoClientsSeldomListsItsSockets(t *testing.T) {
	withHost(t, func(h *host) {
		h.serve()
		h.after(5*listEvery, func() {
			if h.listings == 0 || h.listings > 6 {
				t.Errorf("it has listed them %d times", h.listings)
			}
		})
	})
}

func TestOnlyTheNewHolderResetsADeadNodesClientsAndOnlyOnce(t *testing.T) {
	withHost(t, func(h *host) {
		h.Receive(Will{peer, []address.Connection{to(front, 9)}})
		h.Receive(Will{peer, []address.Connection{to(front, 1), to(back, 2)}})
		h.elect(Election{Held: []netip.Addr{front}, Alive: map[mesh.ID]bool{peer: true}})
		h.resetsExactly() // it has only handed the address over
		h.elect(Election{Held: []netip.Addr{front}})
		h.resetsExactly(to(front, 1))
		h.elect(Election{Held: []netip.Addr{front, back}})
		h.resetsExactly(to(front, 1), to(back, 2))
	})
}

func TestAnOldWillNoLongerCounts(t *testing.T) {
	withHost(t, func(h *host) {
		h.Receive(Will{peer, []address.Connection{to(front, 1)}})
		time.Sleep(keepFor + time.Second)
		h.elect(Election{Held: []netip.Addr{front}})
		h.resetsExactly()
	})
}

func TestHeirsHearOfAConnectionAsItOpens(t *testing.T) {
	withHost(t, func(h *host) {
		h.serve()
		h.after(0, func() { h.opened <- to(front, 1) })
		h.tellsWithin(0, []address.Connection{to(front, 1)})
	})
}

func TestYoungConnectionsAreResetOnceAndOldReportsLapse(t *testing.T) {
	withHost(t, func(h *host) {
		h.ReceiveOpened(Will{peer, []address.Connection{to(front, 1)}})
		time.Sleep(youngFor)
		h.ReceiveOpened(Will{peer, []address.Connection{to(front, 2), to(front, 3), to(back, 4)}})
		h.Receive(Will{peer, []address.Connection{to(front, 2)}})
		time.Sleep(time.Second)
		h.elect(Election{Held: []netip.Addr{front}})
		h.resetsExactly(to(front, 2), to(front, 3))
	})
}
