package heartbeat

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"testing"

	"drover/internal/election"
)

func TestFindingsArriveAndOnlyAppend(t *testing.T) {
	hosts := []netip.Addr{{}, netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("fe80::1")}
	for seed := range uint64(300) {
		rng, hb := rand.New(rand.NewPCG(seed, 0)), sample()
		var f election.Findings
		for i := range hb.Claims {
			if i == 0 || rng.IntN(3) == 0 {
				f = election.Findings{Faults: election.Faults(rng.Uint32()), Moves: uint8(rng.Uint32()), Tried: rng.IntN(2) == 0}
				f.Reach = election.Reach{
					Level: election.Level(1 + rng.IntN(5)), Apart: rng.IntN(2) == 0, Missed: hosts[rng.IntN(3)], Found: hosts[rng.IntN(3)],
				}
			}
			hb.Claims[i].Findings = f
		}
		a := NewCodec([]byte(secret), Identity{ID: 1, Name: "n1", MACs: [][6]byte{{2, 0, 0, 0, 0, 1}}})
		a.sent, a.sessions[2] = mark{0x1111111111111111, 299}, session{last: goldenReceiver().sent}
		packet, known := a.Seal(2, hb), append(goldenBody(), 1, 0, 0)
		if !bytes.HasPrefix(packet, known) {
			t.Fatalf("seed %d: the part that earlier releases read has changed: %x", seed, packet)
		}
		m, err := goldenReceiver().Open(packet)
		if err != nil || !reflect.DeepEqual(*m.Heartbeat, hb) {
			t.Fatalf("seed %d: %+v arrived as %+v, %v", seed, hb, m.Heartbeat, err)
		}
		cut := len(known) + 1 + rng.IntN(len(packet)-tagSize-len(known)-1)
		_, err = goldenReceiver().Open(a.sign(packet[:cut]))
		if !errors.Is(err, ErrMalformed) {
			t.Fatalf("seed %d: cut at %d: %v", seed, cut, err)
		}
	}
}
