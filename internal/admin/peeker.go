package admin

import (
	"errors"
	"io"
	"net"
	"syscall"
)

// peeker reads a connection, but takes each piece out of the kernel only when the next
// is asked for. A Unix socket that is closed with unread data gives its peer an error
// after the answer, and that is the only failure which Ansible's module notices.
type peeker struct {
	conn *net.UnixConn
	seen int // bytes that have been returned, and are still in the kernel
}

func (p *peeker) Read(buf []byte) (n int, err error) {
	if err := p.consume(); err != nil {
		return 0, err
	}
	raw, err := p.conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	waited := raw.Read(func(fd uintptr) bool {
		n, _, err = syscall.Recvfrom(int(fd), buf, syscall.MSG_PEEK)
		return !errors.Is(err, syscall.EAGAIN)
	})
	if err := errors.Join(waited, err); err != nil {
		return 0, err
	}
	if n == 0 {
		return 0, io.EOF
	}
	p.seen = n
	return n, nil
}

// consume takes out what has been read, so that a close is an orderly one.
func (p *peeker) consume() error {
	_, err := io.CopyN(io.Discard, p.conn, int64(p.seen))
	p.seen = 0
	return err
}
