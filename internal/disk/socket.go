package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"drover/internal/socket"
)

// shortened calls use with a path to the same file that fits a socket address,
// however deep its folder lies.
func shortened(path string, use func(path string) error) error {
	const longest = 100
	if len(path) <= longest {
		return use(path)
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}

// Listen makes a socket for its owner alone, in place of any file at path. The file
// outlasts the listener.
func Listen(path string) (listener *net.UnixListener, err error) {
	// The file takes the socket's mode, so it is never open to others.
	settings := net.ListenConfig{Control: socket.Control(func(fd int) error { return syscall.Fchmod(fd, 0o600) })}
	err = shortened(path, func(path string) error {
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

// Dial connects to the socket at path.
func Dial(ctx context.Context, path string) (conn net.Conn, err error) {
	err = shortened(path, func(path string) (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	return conn, err
}
