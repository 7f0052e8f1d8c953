package e2e

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/lab"
	"drover/internal/lab/labtest"
)

// These tests play a host on the lab's LAN that does not know the secret.

const udpHeaderLen = 8

// record keeps the UDP that n sends.
func record(n *node) *lab.Capture {
	return n.Capture(func(f lab.Frame) bool {
		protocol, udp := f.IP()
		return f.EtherType() == unix.ETH_P_IP && protocol == unix.IPPROTO_UDP && len(udp) > udpHeaderLen && n.Sent(f)
	})
}

func (h *herd) awaitFrames(c *lab.Capture) []lab.Frame {
	labtest.Eventually(h.t, "packets to record", func() bool { return len(c.Frames()) >= 30 })
	return c.Frames()
}

// replay sends the frames again, with their IP source, round and round until the test ends.
func (h *herd) replay(frames []lab.Frame) {
	outsider := h.AddHost("outsider")
	ctx, cancel := context.WithTimeout(context.Background(), 2*labtest.Patience)
	var sender sync.WaitGroup
	h.t.Cleanup(func() { cancel(); sender.Wait() })
	sender.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			f := lab.Frame{Data: slices.Clone(frames[i%len(frames)].Data)}
			copy(f.Source(), outsider.MAC())
			_, udp := f.IP()
			clear(udp[6:8]) // a recorded checksum is unfinished, and zero means none
			if err := outsider.Host.Inject(f.Data); err != nil {
				h.t.Error(err)
				return
			}
			time.Sleep(5 * time.Millisecond)
		}
	})
}

func TestReplayedHeartbeatsDoNotKeepADeadHolderAlive(t *testing.T) {
	h := running(t, oneAddress)
	old := h.holder(front)
	h.replay(h.awaitFrames(record(old)))
	old.PowerOff()
	h.successor(old)
}

func TestReplayedMoveMovesNothing(t *testing.T) {
	h := running(t, oneAddress)
	a, b, c := h.roles()
	fromA, fromB := record(a), record(b)
	h.move(b)
	frames := append(h.awaitFrames(fromA), h.awaitFrames(fromB)...)
	h.move(a)
	h.settle()

	unnoticed := h.calm()
	h.replay(frames)
	c.kill() // a node that has just started has seen none of them
	c.start()
	h.settle()
	time.Sleep(2 * aWhile)
	unnoticed()
}

func TestGarbageCrashesNothingAndMovesNothing(t *testing.T) {
	h := running(t, oneAddress)
	genuine := h.awaitFrames(record(h.holder(front)))
	outsider := h.AddHost("outsider")
	socket := outsider.ListenPacket("udp4", ":0")
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	// garbage is noise, or a genuine packet that is cut short or has one bit changed.
	garbage := func() []byte {
		_, udp := genuine[random.IntN(len(genuine))].IP()
		packet := slices.Clone(udp[udpHeaderLen:])
		at := random.IntN(len(packet))
		switch random.IntN(3) {
		case 0:
			packet = packet[:at]
		case 1:
			packet[at] ^= 1 << random.IntN(8)
		default:
			packet = make([]byte, random.IntN(3000))
			_, _ = source.Read(packet)
		}
		return packet
	}

	unnoticed := h.calm()
	for round := range 200 {
		for _, n := range h.nodes {
			for port := uint16(7640); port <= 7644; port++ {
				to := netip.AddrPortFrom(n.IP(), port)
				_, err := socket.WriteTo(garbage(), net.UDPAddrFromAddrPort(to))
				must(t, err)
				if round%20 != 0 {
					continue
				}
				if conn, err := outsider.Dial(patiently(t), "tcp", to.String()); err == nil { // not every port listens
					_, _ = conn.Write(garbage())
					_ = conn.Close()
				}
			}
		}
		time.Sleep(10 * time.Millisecond)
	}
	if status := h.settle(); len(status.Nodes) != len(h.nodes) {
		t.Errorf("the cluster now has the nodes %+v", status.Nodes)
	}
	unnoticed()
}
