package api

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

// SocketName is the control socket's file in the data folder.
const SocketName = "drover.sock"

// ErrNotRunning means that no node has the data folder.
var ErrNotRunning = errors.New("no drover is running")

// atSocket calls use with a path to the socket that fits a socket address,
// however deep the data folder lies.
func atSocket(dataDir string, use func(path string) error) error {
	const longest = 100
	if path := filepath.Join(dataDir, SocketName); len(path) <= longest {
		return use(path)
	}
	dir, err := os.Open(dataDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), SocketName))
}

// Listen opens the control socket, for its owner alone. The caller must hold the
// data folder's lock, and removes the file when it stops.
func Listen(dataDir string) (listener *net.UnixListener, err error) {
	settings := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		// The file takes the socket's mode, so it is never open to others.
		return errors.Join(raw.Control(func(fd uintptr) { err = syscall.Fchmod(int(fd), 0o600) }), err)
	}}
	err = atSocket(dataDir, func(path string) error {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		l, err := settings.Listen(context.Background(), "unix", path)
		if err == nil {
			listener = l.(*net.UnixListener)
			listener.SetUnlinkOnClose(false)
		}
		return err
	})
	return listener, err
}

func dial(ctx context.Context, dataDir string) (conn net.Conn, err error) {
	err = atSocket(dataDir, func(path string) (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("%w with the data folder %s; start one with `drover run`, or name its folder with --data", ErrNotRunning, dataDir)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("no permission to use the data folder %s; run this as the user that drover runs as, usually root", dataDir)
	}
	return conn, err
}
