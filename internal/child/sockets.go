package child

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"drover/internal/socket"
)

// Conn takes over the descriptor of a Unix socket.
func Conn(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	if local, ok := conn.(*net.UnixConn); ok {
		return local, nil
	}
	conn.Close()
	return nil, errors.New("not a Unix socket")
}

// Pair returns the two ends of a buffered connection.
func Pair() (near, far *net.UnixConn, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	if near, err = Conn(fds[0]); err != nil {
		unix.Close(fds[1])
		return nil, nil, err
	}
	if far, err = Conn(fds[1]); err != nil {
		near.Close()
		return nil, nil, err
	}
	return near, far, nil
}

// Give answers a child that waits in Take, with a copy of a socket or with a refusal.
func Give(to *net.UnixConn, given syscall.Conn, refusal error) error {
	if refusal != nil {
		_, err := io.WriteString(to, refusal.Error())
		return err
	}
	return socket.Use(given, func(fd int) error {
		_, _, err := to.WriteMsgUnix([]byte{0}, unix.UnixRights(fd), nil)
		return err
	})
}

// Take waits for one Give. No second may be on its way, as a stream would run them together.
func Take(from *net.UnixConn) (*os.File, error) {
	text, control := make([]byte, 4096), make([]byte, unix.CmsgSpace(4))
	n, controlSize, flags, _, err := from.ReadMsgUnix(text, control)
	switch {
	case err != nil:
		return nil, err
	case flags&unix.MSG_CTRUNC != 0:
		return nil, unix.EMFILE
	case controlSize == 0:
		return nil, errors.New(string(text[:n]))
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlSize])
	if err != nil {
		return nil, err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fds[0]), "socket"), nil
}
