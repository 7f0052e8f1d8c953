package kernel

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// maxDescriptors is how many one message can carry (SCM_MAX_FD).
const maxDescriptors = 253

// A Locker keeps maps and hooks in the kernel while no Loader runs. It is a socket
// connected to itself, whose one unread message carries their descriptors. The
// keeper holds it open and knows nothing of its content. When the last process
// that has it ends, in whatever way, the kernel removes all that is in it.
type Locker int

// NewLocker returns an empty locker.
func NewLocker() (Locker, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return -1, err
	}
	var self unix.Sockaddr
	if err = unix.Bind(fd, &unix.SockaddrUnix{}); err == nil {
		self, err = unix.Getsockname(fd)
	}
	if err == nil {
		err = unix.Connect(fd, self) // from here on, nobody else can send to it
	}
	if err != nil {
		unix.Close(fd)
		return -1, err
	}
	Locker(fd).empty()
	return Locker(fd), nil
}

// belongings are what one Loader leaves to the next.
type belongings struct {
	maps  map[string]*ebpf.Map
	hooks map[hook]link.Link
}

func (b belongings) close() {
	for _, m := range b.maps {
		m.Close()
	}
	for _, l := range b.hooks {
		l.Close()
	}
}

// inventory names the descriptors of a message, in order.
type inventory struct {
	Layout int      `json:"layout"`
	Maps   []string `json:"maps"`
	Hooks  []hook   `json:"hooks"`
}

// discard drops the oldest message, and reports whether there was one.
func (l Locker) discard() bool {
	_, err := unix.Read(int(l), make([]byte, 1))
	return err == nil
}

func (l Locker) empty() {
	for l.discard() {
		continue
	}
}

// store replaces the locker's content. It is never empty in between.
func (l Locker) store(b belongings) error {
	list := inventory{Layout: layoutVersion}
	var fds []int
	for name, m := range b.maps {
		list.Maps, fds = append(list.Maps, name), append(fds, m.FD())
	}
	for at, attached := range b.hooks {
		raw, ok := attached.(interface{ FD() int })
		if !ok {
			return errors.New("a hook has no descriptor")
		}
		list.Hooks, fds = append(list.Hooks, at), append(fds, raw.FD())
	}
	if len(fds) > maxDescriptors {
		return fmt.Errorf("%d interfaces are too many", len(b.hooks)/2)
	}
	message, err := json.Marshal(list)
	if err != nil {
		return err
	}
	replaces := l.Occupied()
	if err := unix.Sendmsg(int(l), message, unix.UnixRights(fds...), nil, 0); err != nil {
		return err
	}
	if replaces {
		l.discard()
	}
	return nil
}

// fetch returns copies of the locker's content. It leaves out what this version
// cannot use.
func (l Locker) fetch() belongings {
	b := belongings{maps: map[string]*ebpf.Map{}, hooks: map[hook]link.Link{}}
	message, control := make([]byte, 1<<14), make([]byte, unix.CmsgSpace(4*maxDescriptors))
	n, controlLen, _, _, err := unix.Recvmsg(int(l), message, control, unix.MSG_PEEK|unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return b
	}
	var fds []int
	if parts, err := unix.ParseSocketControlMessage(control[:controlLen]); err == nil && len(parts) == 1 {
		fds, _ = unix.ParseUnixRights(&parts[0]) // the count is checked below
	}
	var list inventory
	usable := json.Unmarshal(message[:n], &list) == nil && len(fds) == len(list.Maps)+len(list.Hooks)
	for i, fd := range fds {
		switch {
		case usable && i >= len(list.Maps):
			if attached, err := link.NewFromFD(fd); err == nil {
				b.hooks[list.Hooks[i-len(list.Maps)]] = attached
			}
		case usable && list.Layout == layoutVersion:
			if m, err := ebpf.NewMapFromFD(fd); err == nil {
				b.maps[list.Maps[i]] = m
			}
		default:
			unix.Close(fd)
		}
	}
	return b
}

// Occupied reports whether the programs are in the kernel.
func (l Locker) Occupied() bool {
	_, _, err := unix.Recvfrom(int(l), make([]byte, 1), unix.MSG_PEEK)
	return err == nil
}
