package health

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"drover/internal/config"
	"drover/internal/shortage"
)

// refusalLag is how long after a host's answer by TCP its refusal of an earlier
// datagram may still arrive.
const refusalLag = 50 * time.Millisecond

// runUDP is run for the kinds that ask by datagram.
func (p *probe) runUDP(ctx context.Context) (result Result) {
	conn, err := shortage.Dialer{Prepare: hearICMP}.Dial(ctx, "udp", p.address)
	if err != nil {
		return p.unreachable(err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	switch {
	case p.check.Kind == config.CheckDNS:
		result, err = p.query(conn)
	case p.check.Expects():
		result, err = p.followDatagrams(conn)
	default:
		result, err = p.awaitRefusal(ctx, conn)
	}
	switch {
	case err == nil:
		return result
	case timedOut(err):
		return Result{State: Unreachable, Reason: "no answer within " + p.check.Timeout.String()}
	default:
		return p.unreachable(err)
	}
}

// hearICMP makes "host unreachable" an error of the socket, which by default
// only "port unreachable" is. It also takes back Go's leave to broadcast, which a
// scan's last address would use.
func hearICMP(network string, fd int) error {
	level, option := unix.SOL_IP, unix.IP_RECVERR
	if network == "udp6" {
		level, option = unix.SOL_IPV6, unix.IPV6_RECVERR
	}
	return errors.Join(unix.SetsockoptInt(fd, level, option, 1), unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BROADCAST, 0))
}

// awaitRefusal checks a server that need not answer: it passes unless its host
// refuses the datagram or is gone. A connect to the same TCP port tells a live
// host from a dead one, if that host has ever answered one.
func (p *probe) awaitRefusal(ctx context.Context, conn net.Conn) (Result, error) {
	_, err := p.followDatagrams(conn)
	if len(p.check.Steps) == 0 {
		_, err = conn.Write(nil)
	}
	if err != nil {
		return Result{}, err
	}
	ctx, cancel := context.WithCancel(ctx)
	knocked := make(chan error, 1)
	go func() {
		err := Knock(ctx, p.address)
		if errors.Is(err, syscall.ECONNREFUSED) {
			err = nil
		}
		if err == nil {
			_ = conn.SetReadDeadline(time.Now().Add(refusalLag)) // it may be closed by now
		}
		knocked <- err
	}()
	_, err = conn.Read(make([]byte, 1))
	cancel()
	knockErr := <-knocked
	p.answersTCP = p.answersTCP || knockErr == nil
	switch {
	case err == nil, timedOut(err) && (knockErr == nil || !p.answersTCP):
		return Result{State: Up}, nil
	case timedOut(err) && shortage.Of(knockErr) != shortage.None:
		return Result{}, knockErr
	}
	return Result{}, err
}

// query asks for the check's name. With none it asks for the root's servers
// without recursion, and takes any answer as a sign of life.
func (p *probe) query(conn net.Conn) (Result, error) {
	question := new(dns.Msg).SetQuestion(dns.Fqdn(p.check.Question), dns.TypeA)
	if p.check.Question == "" {
		question.Question[0].Qtype, question.RecursionDesired = dns.TypeNS, false
	}
	packet, err := question.Pack()
	if err == nil {
		_, err = conn.Write(packet)
	}
	if err != nil {
		return Result{}, err
	}
	buf := make([]byte, dns.DefaultMsgSize)
	n, err := conn.Read(buf)
	if err != nil {
		return Result{}, err
	}
	var answer dns.Msg
	_ = answer.Unpack(buf[:n]) // the header is all that counts, and a truncated answer has one
	switch {
	case !answer.Response || answer.Id != question.Id:
		return notReady("the answer is not DNS"), nil
	case p.check.Question != "" && answer.Rcode != dns.RcodeSuccess:
		return notReady("%s for %s", dns.RcodeToString[answer.Rcode], p.check.Question), nil
	}
	return Result{State: Up}, nil
}
