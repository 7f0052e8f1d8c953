package lab

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"
)

// maxFrames bounds the memory of a capture; later frames are not kept.
const maxFrames = 100_000

// Capture records the frames that an interface sends and receives.
type Capture struct {
	conn *packet.Conn

	mu     sync.Mutex
	frames []Frame
}

// Capture records on eth0; see Interface.Capture.
func (h *Host) Capture(keep func(Frame) bool) (*Capture, error) {
	return h.Interfaces()[0].Capture(keep)
}

// Capture records the frames that keep accepts, or all if it is nil, until
// Close or until the interface is set down.
func (i *Interface) Capture(keep func(Frame) bool) (*Capture, error) {
	c := &Capture{}
	err := i.host.Do(func() error {
		ifi, err := net.InterfaceByName(i.Name)
		if err != nil {
			return err
		}
		c.conn, err = packet.Listen(ifi, packet.Raw, unix.ETH_P_ALL, nil)
		return err
	})
	if err != nil {
		return nil, err
	}
	go c.record(keep)
	return c, nil
}

func (c *Capture) record(keep func(Frame) bool) {
	buf := make([]byte, 1<<16)
	for kept := 0; kept < maxFrames; {
		n, _, err := c.conn.ReadFrom(buf)
		if err != nil {
			return
		}
		if n < ethernetHeaderLen {
			continue
		}
		if f := (Frame{Time: time.Now(), Data: slices.Clone(buf[:n])}); keep == nil || keep(f) {
			c.mu.Lock()
			c.frames = append(c.frames, f)
			c.mu.Unlock()
			kept++
		}
	}
}

// Frames is what has been recorded so far.
func (c *Capture) Frames() []Frame {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.frames)
}

// Claims lists the recorded frames by which some host claimed ip.
func (c *Capture) Claims(ip netip.Addr) []Frame {
	return slices.DeleteFunc(c.Frames(), func(f Frame) bool { return f.Claimed() != ip })
}

// Close ends the recording. The frames stay readable.
func (c *Capture) Close() error { return c.conn.Close() }

// Inject sends a whole Ethernet frame from eth0, such as one recorded earlier.
func (h *Host) Inject(frame []byte) error {
	return h.Do(func() error {
		ifi, err := net.InterfaceByName("eth0")
		if err != nil {
			return err
		}
		conn, err := packet.Listen(ifi, packet.Raw, 0, nil)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		_, err = conn.WriteTo(frame, &packet.Addr{HardwareAddr: ifi.HardwareAddr})
		return err
	})
}
