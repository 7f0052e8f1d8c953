package heartbeat

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/election"
)

func sample() election.Heartbeat {
	return election.Heartbeat{
		From: 1, Phase: election.Running, Ask: true, Interval: 40 * time.Millisecond,
		Heard: []election.Heard{{Node: 2, Age: 7 * time.Millisecond}},
		Claims: []election.Claim{
			{
				Key: 0xa1, Role: election.Holding, Fitness: election.Fit, Preference: 3, Ready: true, Pinned: true,
				Cause: election.Moved, Tenure: time.Second, Next: [2]election.NodeID{2, 3},
			},
			{Key: 0xa2, Fitness: election.Drained, Holder: 2},
			{Key: 0xa3, Fitness: election.Drained, Holder: 2},
			{
				Key: 0xa4, Role: election.Offering, Fitness: election.Fit, Deaf: true, Ceded: true, Tenure: time.Second,
				Via: election.Via{MAC: [6]byte{2, 0, 0, 0, 0, 1}, V4: netip.MustParseAddr("192.0.2.1"), V6: netip.MustParseAddr("fe80::1")},
			},
		},
	}
}

// golden is sample in format 1, without an edition. Released nodes send this: it
// must never change.
const golden = `
	01 00 0000000000000001 1111111111111111 ac02 0000000000000002 2222222222222222 05
	02 6e31 01 020000000001
	02 01 c0b802 01 0000000000000002 07 01 0000000000000003 04
	000000a1 5f 1504 ff 03 e807 0102
	000000a2 24 03 01
	000000a3 00
	000000a4 cb 2a00 00 0000 020000000001 04c0000201 10fe800000000000000000000000000001
	3fbc093e96b954e2ec279824fe19b58b`

func goldenPacket() []byte {
	packet, _ := hex.DecodeString(strings.Join(strings.Fields(golden), ""))
	return packet
}

func goldenBody() []byte {
	packet := goldenPacket()
	return slices.Clip(packet[:len(packet)-tagSize])
}

// goldenReceiver is the process whose mark the golden packet echoes.
func goldenReceiver() *Codec {
	c := start(2)
	c.sent = mark{0x2222222222222222, 5}
	return c
}

func TestGoldenPacket(t *testing.T) {
	self := Identity{ID: 1, Name: "n1", MACs: [][6]byte{{2, 0, 0, 0, 0, 1}}}
	a, b := NewCodec([]byte(secret), self), goldenReceiver()
	a.sent, a.sessions[2] = mark{0x1111111111111111, 299}, session{last: b.sent}
	if got, want := a.Seal(2, sample()), a.sign(append(goldenBody(), 1, 0, 0)); !bytes.Equal(got, want) {
		t.Errorf("sealed as\n%x, want\n%x", got, want)
	}
	m, err := b.Open(goldenPacket())
	if hb := sample(); err != nil || !reflect.DeepEqual(m, Message{From: self, Fresh: true, Heartbeat: &hb}) {
		t.Errorf("opened as %+v, %v", m, err)
	}
}

func TestLaterReleases(t *testing.T) {
	c := goldenReceiver()
	m, err := c.Open(c.sign(append(goldenBody(), "\x01\x00\x00fields of the future"...)))
	if err != nil || !reflect.DeepEqual(*m.Heartbeat, sample()) {
		t.Errorf("with appended fields: %+v, %v", m, err)
	}
	for _, head := range [][]byte{{version + 1, 0}, {version, byte(kindLease) + 1}} {
		if _, err := c.Open(c.sign(head)); !errors.Is(err, ErrVersion) {
			t.Errorf("%x: %v", head, err)
		}
	}
}

func TestSignedButMalformed(t *testing.T) {
	body := goldenBody()
	var bad [][]byte
	for n := range body {
		bad = append(bad, slices.Clone(body[:n]))
	}
	for _, edit := range [][2]string{
		{"01000000000000000001", "01000000000000000000"}, // no sender
		{"6e3101", "6e3109"},                             // nine MACs
		{"0201c0b802", "0401c0b802"},                     // phase
		{"c0b802", "ffffffffffffffff7f"},                 // interval
		{"04000000a1", "ffffffff0f000000a1"},             // number of claims
		{"e8070102", "e8070103"},                         // place in the roster
		{"04c0000201", "03c00002"},                       // address length
	} {
		b, _ := hex.DecodeString(strings.Replace(hex.EncodeToString(body), edit[0], edit[1], 1))
		bad = append(bad, b)
	}
	c := goldenReceiver()
	for _, b := range bad {
		if _, err := c.Open(c.sign(b)); !errors.Is(err, ErrMalformed) {
			t.Errorf("%x: %v", b, err)
		}
	}
}

// largeHeartbeat is that of a node with 128 addresses, of which it holds one in
// every so many, each taken at a different time in the last weeks.
func largeHeartbeat(nodes, holdsEvery int) election.Heartbeat {
	rng := rand.New(rand.NewPCG(1, 2))
	hb := election.Heartbeat{From: 1, Phase: election.Running, Interval: 400 * time.Millisecond}
	for range nodes - 1 {
		hb.Heard = append(hb.Heard, election.Heard{Node: election.NodeID(rng.Uint64()), Age: 399 * time.Millisecond})
	}
	peer := func() election.NodeID { return hb.Heard[rng.IntN(len(hb.Heard))].Node }
	for i := range 128 {
		c := election.Claim{Key: election.Key(rng.Uint32()), Fitness: election.Fit, Holder: peer()}
		c.Reach.Level = election.Gateway
		if i%holdsEvery == 0 {
			c.Role, c.Ready, c.Unannounced, c.Cause, c.Holder = election.Holding, true, true, election.Vacant, 0
			c.Tenure, c.Next = time.Duration(rng.IntN(2e9))*time.Millisecond, [2]election.NodeID{peer(), peer()}
		}
		hb.Claims = append(hb.Claims, c)
	}
	return hb
}

func TestLargeHeartbeatFitsOneDatagram(t *testing.T) {
	for _, c := range []struct{ nodes, holdsEvery int }{{2, 2}, {3, 3}, {3, 2}, {30, 30}, {30, 10}, {2, 1}} {
		a, b := pair(t)
		a.SetIdentity(Identity{ID: 1, Name: "control-plane-01", MACs: make([][6]byte, 2)})
		hb := largeHeartbeat(c.nodes, c.holdsEvery)
		packet := a.Seal(2, hb)
		if len(packet) > 1400 {
			t.Errorf("%+v: %d bytes", c, len(packet))
		}
		if m, err := b.Open(packet); err != nil || !reflect.DeepEqual(*m.Heartbeat, hb) {
			t.Errorf("%+v: changed on the way: %v", c, err)
		}
	}
}

func FuzzOpen(f *testing.F) {
	hello := start(1).Hello()
	f.Add(goldenBody())
	f.Add(hello[:len(hello)-tagSize])
	f.Fuzz(func(t *testing.T, data []byte) {
		c := goldenReceiver()
		if m, _ := c.Open(data); m.Fresh && !bytes.Equal(data, goldenPacket()) {
			t.Fatal("an unsigned packet was believed")
		}
		packet := c.sign(slices.Clone(data))
		m, err := c.Open(packet)
		if err != nil && (m.Fresh || m.Reply != nil) || m.Heartbeat != nil && !m.Fresh || len(m.Reply) > 100 {
			t.Fatalf("got %+v, %v", m, err)
		}
		if again, _ := c.Open(packet); again.Fresh {
			t.Fatal("believed twice")
		}
		if m.Heartbeat == nil {
			return
		}
		r := reader{rest: appendFindings(appendHeartbeat(nil, *m.Heartbeat), m.Heartbeat.Claims)}
		hb := r.heartbeat()
		r.findings(hb.Claims)
		hb.From = m.From.ID
		if r.err != nil || !reflect.DeepEqual(hb, *m.Heartbeat) {
			t.Fatalf("encoded again, %+v became %+v, %v", *m.Heartbeat, hb, r.err)
		}
		now := time.Unix(0, 0)
		e := election.New(now, 2, election.Settings{
			Timing:    election.Timing{Heartbeat: 40 * time.Millisecond, DownAfter: 130 * time.Millisecond},
			Addresses: []election.Key{0xa1, 0xa2, 0xa4},
		})
		e.Checked()
		e.Receive(now, hb)
		for range 20 {
			now = e.Step(now).Wake // must not panic
		}
	})
}

func BenchmarkSealAndOpen(b *testing.B) {
	from, to, hb := start(1), goldenReceiver(), largeHeartbeat(30, 30)
	from.sessions[2] = session{last: to.sent}
	for b.Loop() {
		if m, err := to.Open(from.Seal(2, hb)); m.Heartbeat == nil {
			b.Fatal(err)
		}
	}
}
