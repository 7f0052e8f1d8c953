package health

import (
	"context"
	"errors"
	"net"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/shortage"
)

// MySQL and MariaDB ban a host that has hung up on their greeting 100 times. So a check
// that only connects listens for that greeting now and then, and knocks once it has heard
// it. Other servers get whole connections, which fill the listen queue of one that hangs.

const (
	mysqlPort = ":3306"
	// greetingWait is how long a server has to speak first.
	greetingWait = 250 * time.Millisecond
	// The check listens on its 1st, 2nd, 4th ... connection in a row, and then on each 64th.
	listenEvery = 64
)

// connectOnly is the check of kind tcp with no steps.
func (p *probe) connectOnly(ctx context.Context) error {
	if p.isMySQL.Load() || p.check.SendProxy == "" && strings.HasSuffix(p.address, mysqlPort) {
		return Knock(ctx, p.address)
	}
	conn, err := shortage.Dialer{}.Dial(ctx, "tcp", p.address)
	if err != nil {
		p.connects = 0 // another server may take its place
		return err
	}
	err = p.greet(conn)
	p.connects++
	if n := p.connects; err != nil || n&(n-1) != 0 && n%listenEvery != 0 {
		conn.Close()
		return err
	}
	go func() { // the result does not wait for this
		defer conn.Close()
		if greetsAsMySQL(conn) {
			p.isMySQL.Store(true)
			leaveMySQL(conn)
		}
	}()
	return nil
}

// Knock finds out whether a TCP port takes connections, unnoticed by its server. It holds
// back the last segment of the handshake, which Linux does for up to 200 ms, and sends
// a reset in its place. The server has nothing to accept, and no port stays in TIME_WAIT.
func Knock(ctx context.Context, address string) error {
	holdBack := func(_ string, fd int) error {
		return errors.Join(
			unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0),
			unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
	}
	conn, err := shortage.Dialer{Prepare: holdBack}.Dial(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if hasSpoken(conn) && greetsAsMySQL(conn) { // this process was too slow
		leaveMySQL(conn)
	}
	return nil
}

func hasSpoken(conn net.Conn) bool {
	unread := 0
	if raw, err := conn.(*net.TCPConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { unread, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ) }) // or else it stays 0
	}
	return unread > 0
}

func greetsAsMySQL(conn net.Conn) bool {
	_ = conn.SetDeadline(time.Now().Add(greetingWait)) // if it is closed, reading fails
	greeting, err := readMySQL(conn)
	return err == nil && greeting[0] == mysqlGreeting
}

// leaveMySQL answers the greeting with a login. The server does not count one that it refuses.
func leaveMySQL(conn net.Conn) {
	_ = conn.SetDeadline(time.Now().Add(greetingWait)) // if it is closed, writing fails
	_, _ = answerMySQL(conn, "drover-check")           // the check has passed already
}
