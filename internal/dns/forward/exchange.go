package forward

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/miekg/dns"

	"drover/internal/shortage"
)

const (
	udpSize     = 1232
	resendAfter = 700 * time.Millisecond
)

var errSilent = errors.New("no answer")

// exchange asks one server, until ctx ends.
func exchange(ctx context.Context, server netip.AddrPort, q Question) (*dns.Msg, error) {
	query := new(dns.Msg).SetQuestion(q.Name, q.Type).SetEdns0(udpSize, q.DNSSEC)
	query.CheckingDisabled, query.AuthenticatedData = q.Unchecked, true
	reply, err := roundTrip(ctx, "udp", server, query)
	if err == nil && reply.Rcode == dns.RcodeFormatError && reply.IsEdns0() == nil { // RFC 6891, 7
		query.Extra = nil
		reply, err = roundTrip(ctx, "udp", server, query)
	}
	if err == nil && reply.Truncated {
		reply, err = roundTrip(ctx, "tcp", server, query)
	}
	if err != nil && ctx.Err() != nil {
		return nil, errSilent
	}
	if lacks := shortage.Of(err); lacks != shortage.None {
		return nil, lacks
	}
	if syscallErr, ok := errors.AsType[*os.SyscallError](err); ok {
		err = syscallErr.Err // without the port, which differs each time
	}
	return reply, err
}

// roundTrip follows RFC 5452, 9: each query has a random ID and a socket of its
// own, with a random port and connected to the server. Whatever else arrives
// there is ignored, so it cannot end the wait for the true reply either.
func roundTrip(ctx context.Context, network string, server netip.AddrPort, query *dns.Msg) (*dns.Msg, error) {
	socket, err := shortage.Dialer{Use: shortage.Client}.Dial(ctx, network, server.String())
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	conn := &dns.Conn{Conn: socket, UDPSize: 4096} // some servers pass the size that they are told
	query.Id = dns.Id()
	for send := true; ; {
		if send {
			if err := conn.WriteMsg(query); err != nil {
				return nil, err
			}
			if network == "udp" {
				_ = conn.SetReadDeadline(time.Now().Add(resendAfter)) // if it is closed, reading fails
			}
		}
		packet, err := conn.ReadMsgHeader(nil)
		if send = errors.Is(err, os.ErrDeadlineExceeded); send || errors.Is(err, dns.ErrShortRead) {
			continue
		} else if err != nil {
			return nil, err
		}
		reply := new(dns.Msg)
		// A truncated datagram may end in the middle of a record.
		if err := reply.Unpack(packet); (err == nil || reply.Truncated && network == "udp") && answers(reply, query) {
			return reply, nil
		}
	}
}

func answers(reply, query *dns.Msg) bool {
	if !reply.Response || reply.Id != query.Id || reply.Opcode != dns.OpcodeQuery {
		return false
	}
	if len(reply.Question) != 1 { // some servers leave it out of an error, which is never cached
		return len(reply.Question) == 0 && !usable(reply)
	}
	got, want := reply.Question[0], query.Question[0]
	return got.Qtype == want.Qtype && got.Qclass == want.Qclass && strings.EqualFold(got.Name, want.Name)
}

// usable reports whether a reply speaks of the name, rather than of the server.
func usable(reply *dns.Msg) bool {
	return reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError || reply.Rcode == dns.RcodeYXDomain
}
