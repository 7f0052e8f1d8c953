package protocol

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/child"
	"drover/internal/config"
	"drover/internal/wakeup"
)

// Header is a packet's content.
type Header struct {
	Version  int             `json:"version"`
	Op       Name            `json:"op"`
	Endpoint config.Endpoint `json:"endpoint,omitzero"`
}

// A Line is one end of a SOCK_SEQPACKET pair. Both ends may ask, and both may serve.
type Line struct {
	syscall.RawConn
	io.Closer
}

// NewLine takes over a descriptor, which keeps its number.
func NewLine(fd int) Line {
	_ = unix.SetNonblock(fd, true) // a bad descriptor fails every call
	file := os.NewFile(uintptr(fd), "line")
	raw, _ := file.SyscallConn() // likewise
	return Line{raw, file}
}

// Keeper is a child's first step; see child.Keeper.
func Keeper() (Line, error) {
	conn, err := child.Keeper()
	if err != nil {
		return Line{}, err
	}
	raw, err := conn.SyscallConn()
	return Line{raw, conn}, err
}

// Send passes a descriptor to the other end.
func (l Line) Send(ctx context.Context, h Header, fd int) error {
	h.Version = Version
	packet, err := json.Marshal(h)
	if err != nil {
		return err
	}
	for {
		closed := l.Control(func(line uintptr) {
			err = unix.Sendmsg(int(line), packet, unix.UnixRights(fd), nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
		})
		if closed != nil || !errors.Is(err, unix.EAGAIN) {
			return cmp.Or(closed, err)
		}
		if !wakeup.Sleep(ctx, 5*time.Millisecond) {
			return ctx.Err()
		}
	}
}

// Open starts an operation and returns its stream.
func (l Line) Open(ctx context.Context, op Name) (*net.UnixConn, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(pair[1])
	if err := l.Send(ctx, Header{Op: op}, pair[1]); err != nil {
		unix.Close(pair[0])
		return nil, err
	}
	return child.Conn(pair[0])
}

// Handlers take packets, by name, and own their descriptors. They are called one at a
// time, and so may add to the map.
type Handlers map[Name]func(h Header, fd int)

// Serve hands out packets until the line ends, which is io.EOF if the other end has closed it.
func (l Line) Serve(handlers Handlers) error {
	packet := make([]byte, 4096)
	for {
		n, fds, err := receive(l, packet, 1)
		if err != nil {
			return err
		}
		var h Header
		switch err := json.Unmarshal(packet[:n], &h); {
		case err != nil || h.Version != Version:
			closeAll(fds)
			return fmt.Errorf("the other process does not speak protocol %d", Version)
		case len(fds) != 1:
			closeAll(fds) // descriptors are short, and the sender sees its stream end
		case handlers[h.Op] != nil:
			handlers[h.Op](h, fds[0])
		default:
			go refuse(h.Op, fds[0])
		}
	}
}

// receive is a read that makes room for some descriptors.
func receive(socket syscall.RawConn, data []byte, room int) (n int, fds []int, err error) {
	control, size := make([]byte, unix.CmsgSpace(4*room)), 0
	closed := socket.Read(func(fd uintptr) bool {
		n, size, _, _, err = unix.Recvmsg(int(fd), data, control, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
		return !errors.Is(err, unix.EAGAIN)
	})
	if closed != nil || err != nil {
		return 0, nil, cmp.Or(closed, err)
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:size]); len(messages) > 0 { // the kernel wrote them
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	if n == 0 {
		closeAll(fds)
		return 0, nil, io.EOF
	}
	return n, fds, nil
}

func closeAll(fds []int) {
	for _, fd := range fds {
		unix.Close(fd)
	}
}
