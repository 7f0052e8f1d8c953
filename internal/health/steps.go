package health

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
)

// maxQuoted is how many bytes of a wrong answer a reason shows.
const maxQuoted = 60

// follow runs the check's steps on a stream. Each expectation is looked for after
// the one before it, however the answer is split into packets.
func (p *probe) follow(conn net.Conn) (Result, error) {
	var unread []byte
	buf := make([]byte, 4096)
	for _, step := range p.check.Steps {
		if step.Send != "" {
			if _, err := io.WriteString(conn, step.Send); err != nil {
				return Result{}, err
			}
		}
		for err := error(nil); ; {
			if _, rest, found := bytes.Cut(unread, []byte(step.Expect)); found {
				unread = rest
				break
			}
			if err != nil || len(unread) > maxResponse {
				if len(unread) > 0 || errors.Is(err, io.EOF) {
					return unexpected(step.Expect, unread), nil
				}
				return Result{}, err
			}
			var n int
			n, err = conn.Read(buf)
			unread = append(unread, buf[:n]...)
		}
	}
	return p.followed(), nil
}

// followDatagrams is follow, with one datagram for each send and expectation.
func (p *probe) followDatagrams(conn net.Conn) (Result, error) {
	buf := make([]byte, maxResponse)
	for _, step := range p.check.Steps {
		if step.Send != "" {
			if _, err := io.WriteString(conn, step.Send); err != nil {
				return Result{}, err
			}
		}
		if step.Expect == "" {
			continue
		}
		n, err := conn.Read(buf)
		if err != nil {
			return Result{}, err
		}
		if !bytes.Contains(buf[:n], []byte(step.Expect)) {
			return unexpected(step.Expect, buf[:n]), nil
		}
	}
	return p.followed(), nil
}

// followed is the result once all steps have passed.
func (p *probe) followed() Result {
	if p.withheld != "" {
		return p.unasked()
	}
	return Result{State: Up}
}

func unexpected(want string, got []byte) Result {
	return notReady("expected %s, but got %s", excerpt([]byte(want)), excerpt(got))
}

func excerpt(data []byte) string {
	if len(data) > maxQuoted {
		return fmt.Sprintf("%q...", data[:maxQuoted])
	}
	return fmt.Sprintf("%q", data)
}

func timedOut(err error) bool {
	return errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed)
}
