package socket

import (
	"errors"
	"syscall"
)

// Control is for the field of that name in a net.Dialer or a net.ListenConfig.
func Control(set func(fd int) error) func(_, _ string, raw syscall.RawConn) error {
	return func(_, _ string, raw syscall.RawConn) (err error) {
		failed := raw.Control(func(fd uintptr) { err = set(int(fd)) })
		return errors.Join(failed, err)
	}
}

// Use lends a socket's descriptor, which stays open meanwhile. Unlike File.Fd it leaves the mode alone.
func Use(conn syscall.Conn, use func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	return Control(use)("", "", raw)
}
