package dns

import (
	"context"
	"encoding/hex"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/miekg/dns"

	"drover/internal/dns/serve"
)

// The self-check's source port marks it only in TCP: in UDP that port is the
// heartbeat's. So here it is a query from loopback for this name, in class CH.
const selfCheckName = "self-check.drover."

// selfCheckResend makes up for queries that a full socket has dropped.
const selfCheckResend = 50 * time.Millisecond

func (s *Server) isSelfCheck(q *serve.Query) bool {
	return q.Qclass == dns.ClassCHAOS && q.Name == selfCheckName && q.Client.IsLoopback()
}

func tokenRecord(token []byte) dns.RR {
	return &dns.TXT{
		Hdr: dns.RR_Header{Name: selfCheckName, Rrtype: dns.TypeTXT, Class: dns.ClassCHAOS},
		Txt: []string{hex.EncodeToString(token)},
	}
}

// CheckUDP asks, from a loopback address, until the server that has this token
// answers from the address that was asked, or ctx ends.
func CheckUDP(ctx context.Context, loopback netip.Addr, at netip.AddrPort, token []byte) error {
	socket, err := net.DialUDP("udp", &net.UDPAddr{IP: loopback.AsSlice()}, net.UDPAddrFromAddrPort(at))
	if err != nil {
		return err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { socket.Close() })()
	conn := &dns.Conn{Conn: socket}
	query := &dns.Msg{Question: []dns.Question{{Name: selfCheckName, Qtype: dns.TypeTXT, Qclass: dns.ClassCHAOS}}}
	for {
		if err := errors.Join(conn.WriteMsg(query), conn.SetReadDeadline(time.Now().Add(selfCheckResend))); err != nil {
			return err
		}
		switch reply, err := conn.ReadMsg(); {
		case errors.Is(err, os.ErrDeadlineExceeded):
		case err != nil:
			return err
		case len(reply.Answer) == 1 && dns.IsDuplicate(reply.Answer[0], tokenRecord(token)):
			return nil
		default:
			return errors.New("another program answers")
		}
	}
}
