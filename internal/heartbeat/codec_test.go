package heartbeat

import (
	"errors"
	"maps"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"drover/internal/election"
)

const secret = "0123456789abcdef0123456789abcdef"

func start(id election.NodeID) *Codec { return NewCodec([]byte(secret), Identity{ID: id, Name: "n"}) }

func beat(from, to *Codec) []byte {
	return from.Seal(to.self.ID, election.Heartbeat{From: from.self.ID, Phase: election.Running})
}

// exchange delivers a packet and all replies that follow, and returns them all.
func exchange(t *testing.T, from, to *Codec, packet []byte) (sent [][]byte) {
	t.Helper()
	for packet != nil {
		if sent = append(sent, packet); len(sent) > 3 {
			t.Fatal("a handshake took more than three packets")
		}
		m, _ := to.Open(packet)
		packet, from, to = m.Reply, to, from
	}
	return sent
}

func flows(from, to *Codec) bool {
	m, err := to.Open(beat(from, to))
	return err == nil && m.Fresh && m.Heartbeat != nil && m.Reply == nil
}

func mustFlow(t *testing.T, a, b *Codec) {
	t.Helper()
	if !flows(a, b) || !flows(b, a) {
		t.Fatal("heartbeats do not flow both ways")
	}
}

func pair(t *testing.T) (a, b *Codec) {
	t.Helper()
	a, b = start(1), start(2)
	exchange(t, a, b, a.Hello())
	mustFlow(t, a, b)
	return a, b
}

func TestHelloIntroducesBothSides(t *testing.T) {
	a := start(1)
	self := Identity{ID: 2, Name: "n2", MACs: [][6]byte{{2, 0, 0, 0, 0, 1}}}
	b := NewCodec([]byte(secret), self)
	hello, err := b.Open(a.Hello())
	if err != nil || hello.Fresh {
		t.Fatalf("hello: %+v, %v", hello, err)
	}
	challenge, err := a.Open(hello.Reply)
	if err != nil || !challenge.Fresh || !reflect.DeepEqual(challenge.From, self) {
		t.Fatalf("challenge: %+v, %v", challenge, err)
	}
	answer, err := b.Open(challenge.Reply)
	if err != nil || !answer.Fresh || answer.Reply != nil {
		t.Fatalf("answer: %+v, %v", answer, err)
	}
}

func TestOneHandshakeMendsARestart(t *testing.T) {
	for name, first := range map[string]func(restarted, other *Codec){
		"the restarted node speaks first": func(r, o *Codec) { exchange(t, r, o, beat(r, o)) },
		"the other node speaks first":     func(r, o *Codec) { exchange(t, o, r, beat(o, r)) },
		"the answer is lost": func(r, o *Codec) {
			m, _ := o.Open(beat(r, o))
			_, _ = r.Open(m.Reply)
		},
		"the handshakes cross": func(r, o *Codec) {
			ro, or := beat(r, o), beat(o, r)
			mo, _ := o.Open(ro)
			mr, _ := r.Open(or)
			_, _ = r.Open(mo.Reply)
			_, _ = o.Open(mr.Reply)
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, b := pair(t)
			a := start(1)
			first(a, b)
			mustFlow(t, a, b)
		})
	}
}

func TestSessionOutlastsOneWayLoss(t *testing.T) {
	a, b := pair(t)
	for range 10000 {
		beat(b, a)
		if !flows(a, b) {
			t.Fatal("the direction that works has stopped")
		}
	}
	mustFlow(t, b, a)
}

func TestDuplicatesAndLatePacketsAreStale(t *testing.T) {
	a, b := pair(t)
	early, late := beat(a, b), beat(a, b)
	if _, err := b.Open(late); err != nil {
		t.Fatal(err)
	}
	for _, p := range [][]byte{late, early} {
		if m, err := b.Open(p); !errors.Is(err, ErrStale) || m.Reply != nil {
			t.Errorf("got %+v, %v", m, err)
		}
	}
}

func TestHeartbeatForAnotherNodeOnlyIntroduces(t *testing.T) {
	a, b := pair(t)
	wiped := start(3) // at b's address
	m, err := wiped.Open(beat(a, b))
	if err != nil || m.Fresh {
		t.Fatalf("got %+v, %v", m, err)
	}
	exchange(t, wiped, a, m.Reply)
	mustFlow(t, a, wiped)
	if m, _ := wiped.Open(beat(a, b)); m.Fresh {
		t.Error("a known sender's heartbeat for another node was believed")
	}
}

// Everything ever sent is replayed to every node, and each reply passed on to
// every node, between restarts and ordinary traffic.
func TestReplaysChangeNothing(t *testing.T) {
	for seed := range uint64(20) {
		rng := rand.New(rand.NewPCG(seed, 0))
		nodes := []*Codec{start(1), start(2), start(3)}
		eachPair := func(f func(a, b *Codec)) {
			for i, a := range nodes {
				f(a, nodes[(i+1)%len(nodes)])
			}
		}
		var tape [][]byte
		var replay func(p []byte, depth int)
		replay = func(p []byte, depth int) {
			for _, n := range nodes {
				before := maps.Clone(n.sessions)
				m, err := n.Open(p)
				if m.Fresh || errors.Is(err, ErrTwin) || !maps.Equal(before, n.sessions) || depth > 1 {
					t.Fatalf("seed %d: a replay took effect at depth %d: %+v, %v", seed, depth, m, err)
				}
				if m.Reply != nil {
					replay(m.Reply, depth+1)
				}
			}
		}
		for range 6 {
			eachPair(func(a, b *Codec) { tape = append(tape, beat(a, b), beat(b, a), a.Hello()) }) // never delivered
			i := rng.IntN(len(nodes))
			nodes[i] = start(nodes[i].self.ID)
			eachPair(func(a, b *Codec) {
				tape = append(tape, exchange(t, a, b, a.Hello())...)
				tape = append(tape, exchange(t, b, a, beat(b, a))...)
			})
			eachPair(func(a, b *Codec) { mustFlow(t, a, b) })
			for _, p := range tape {
				replay(p, 0)
			}
			eachPair(func(a, b *Codec) { mustFlow(t, a, b) })
		}
	}
}

func TestRevertedSnapshotIsHeardAgain(t *testing.T) {
	a, b := pair(t)
	snapshot := *a
	snapshot.sessions = maps.Clone(a.sessions)
	for range 1000 {
		mustFlow(t, a, b)
	}
	mustFlow(t, b, &snapshot)
}

func TestOwnPacketsAndTwins(t *testing.T) {
	a, twin := start(1), start(1)
	if _, err := a.Open(a.Hello()); !errors.Is(err, ErrOwn) {
		t.Errorf("own hello: %v", err)
	}
	for range 2 {
		m, err := twin.Open(a.Hello())
		if err != nil || m.Fresh {
			t.Fatalf("an unproven twin: %+v, %v", m, err)
		}
		if _, err := a.Open(m.Reply); !errors.Is(err, ErrTwin) {
			t.Errorf("a live twin: %v", err)
		}
		if _, err := a.Open(m.Reply); !errors.Is(err, ErrStale) {
			t.Errorf("a twin's packet replayed: %v", err)
		}
	}
	twin.SetIdentity(Identity{ID: 9})
	exchange(t, twin, a, twin.Hello())
	mustFlow(t, a, twin)
}

func TestAnyChangeMakesAPacketForeign(t *testing.T) {
	a, b := pair(t)
	packet := a.Seal(2, sample())
	forged := [][]byte{NewCodec([]byte("another secret"), a.self).Hello(), append(packet[:len(packet):len(packet)], 0)}
	for i := range packet {
		flipped := append([]byte(nil), packet...)
		flipped[i] ^= 1 << (i % 8)
		forged = append(forged, flipped, packet[:i])
	}
	for _, p := range forged {
		if m, err := b.Open(p); !errors.Is(err, ErrForeign) || m.Reply != nil {
			t.Fatalf("%x: %+v, %v", p, m, err)
		}
	}
}

func TestIdentityIsCutToItsLimits(t *testing.T) {
	a := NewCodec([]byte(secret), Identity{ID: 1, Name: strings.Repeat("é", 200), MACs: make([][6]byte, 20)})
	m, err := start(2).Open(a.Hello())
	if err != nil || m.From.Name != strings.Repeat("é", 127) || len(m.From.MACs) != MaxMACs {
		t.Errorf("got %+v, %v", m.From, err)
	}
}
