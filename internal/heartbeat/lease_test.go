package heartbeat

import (
	"errors"
	"reflect"
	"testing"

	"drover/internal/election"
	"drover/internal/lease/majority"
)

func leaseSample() majority.Message {
	return majority.Message{
		Answer: true, Sealed: true, Fence: 1 << 40, Ceiling: 1<<40 + 1000, Run: 1<<64 - 1, Asked: 12345678901,
		Roll: majority.Roll{Epoch: 9, Floor: 7, Voters: []election.NodeID{1, 2, 3}, Former: []election.NodeID{1}},
		Keys: []election.Key{5, 1<<32 - 1},
	}
}

func TestALeaseMessageArrivesOnceAndWhole(t *testing.T) {
	a, b := pair(t)
	packet := a.SealLease(2, leaseSample())
	m, err := b.Open(packet)
	if err != nil || m.Heartbeat != nil || !reflect.DeepEqual(m.Lease, new(leaseSample())) {
		t.Fatalf("got %+v, %v", m.Lease, err)
	}
	if _, err := b.Open(packet); !errors.Is(err, ErrStale) {
		t.Errorf("a replay gives %v", err)
	}
	if m, _ := start(2).Open(packet); m.Lease != nil {
		t.Error("a process that has restarted believes a replay")
	}
}

func TestLeaseMessagesKeepHeartbeatsBrief(t *testing.T) {
	a, b := pair(t)
	mustFlow(t, a, b)
	exchange(t, a, b, a.SealLease(2, leaseSample()))
	if k := kind(beat(b, a)[1]); k != kindBrief {
		t.Errorf("the next heartbeat is of kind %d", k)
	}
}

func TestALeaseMessageThatIsCutShortIsRefused(t *testing.T) {
	a, _ := pair(t)
	packet := a.SealLease(2, leaseSample())
	for length := range len(packet) - tagSize {
		if _, err := decode(packet[:length]); !errors.Is(err, ErrMalformed) {
			t.Errorf("%d bytes give %v", length, err)
		}
	}
}
