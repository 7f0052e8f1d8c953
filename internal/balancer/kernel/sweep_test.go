package kernel

import (
	"net"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// The node has seen the flow in an earlier tenure, so the programs know its window.
func TestTheAnswerToAProbeEndsAFlowThatEndedElsewhere(t *testing.T) {
	b := newBench(t, families["IPv4"])
	b.establish()
	b.must(b.inherit(clock()))
	at, now := b.front.Addr().As16(), clock()
	b.tenureOf(at)
	b.reviewTenures(map[ip]front{at: {Until: now + time.Hour}}, now)

	// The host stands in for the backend, which no longer has the connection.
	b.host.AddAddress(b.backend.Addr().String() + "/32")
	b.host.AddAddress(b.front.Addr().String() + "/32")
	var answers *net.IPConn
	key := b.tupleOf(b.client, unix.IPPROTO_TCP)
	f, _ := b.flowOf(b.client, unix.IPPROTO_TCP)
	b.host.Do(func() (err error) {
		answers, err = net.ListenIP("ip4:tcp", &net.IPAddr{IP: b.front.Addr().AsSlice()})
		b.review(key, b.entries[key], &f, now+probeAfter[0]+time.Second)
		return err
	})
	defer answers.Close()
	b.must(answers.SetDeadline(time.Now().Add(30 * time.Second)))
	packet := make([]byte, 100)
	n, err := answers.Read(packet)
	b.must(err)

	b.expect(redirected, packet[:n])
	if f, _ := b.flowOf(b.client, unix.IPPROTO_TCP); !f.Closed {
		t.Errorf("the flow outlasts %x", packet[:n])
	}
}

func TestTheLastProbeOutlastsTimeWait(t *testing.T) {
	e, heard := entry{probesLeft: len(probeAfter)}, 0
	var probed []int
	for second := range 1000 {
		if e.owesProbe(time.Duration(second-heard) * time.Second) {
			probed, heard = append(probed, second), second // both ends answer
		}
	}
	if want := []int{6, 77}; !slices.Equal(probed, want) {
		t.Errorf("probed in the seconds %v, not %v", probed, want)
	}
}
