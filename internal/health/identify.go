package health

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"syscall"

	"drover/internal/config"
	"drover/internal/shortage"
)

// Finding is what is at an address that nobody has vouched for.
type Finding int

// The findings of Identify.
const (
	Unknown  Finding = iota // this process lacked the means to ask
	Absent                  // no host answers
	Closed                  // a host that refuses the connection
	Unproven                // a server that does not pass
	Stranger                // a server whose certificate, or lack of one, rules it out
	Genuine
)

// Identifier tells a check's own servers from other hosts. It is not safe for
// concurrent use.
type Identifier struct{ probe *probe }

// NewIdentifier returns an Identifier of one address.
func NewIdentifier(check config.Check, target netip.AddrPort) Identifier {
	return Identifier{newProbe(check, target)}
}

// Identify asks once. With a CA it only shakes hands, so a server that is not
// ready yet is genuine too, and a stranger is sent no request. Without one, a
// host must pass the check outright: any printer can answer 401.
func (i Identifier) Identify(ctx context.Context) Finding {
	p := i.probe
	if p.check.Kind == config.CheckUDP || p.check.Kind == config.CheckDNS {
		return i.byCheck(ctx, Absent)
	}
	limited, cancel := context.WithTimeout(ctx, p.check.Timeout)
	defer cancel()
	var (
		conn net.Conn
		err  error
	)
	switch {
	case p.check.Kind == config.CheckCommand:
		err = Knock(limited, p.address)
	case p.onlyConnects():
		err = p.connectOnly(limited)
	default:
		conn, err = shortage.Dialer{}.Dial(limited, "tcp", p.address)
	}
	switch {
	case shortage.Of(err) != shortage.None:
		return Unknown
	case errors.Is(err, syscall.ECONNREFUSED):
		return Closed
	case err != nil:
		return Absent
	case p.check.Kind == config.CheckCommand:
		return i.byCheck(ctx, Unproven)
	case p.onlyConnects() && p.followed().ReadinessUnknown:
		return Unproven
	case p.onlyConnects():
		return Genuine
	}
	defer conn.Close()
	defer context.AfterFunc(limited, func() { conn.Close() })()
	if p.check.CA != nil {
		return i.byCertificate(conn)
	}
	if result, err := p.converse(conn, p.check.Path); err == nil && result.State == Up && !result.ReadinessUnknown {
		return Genuine
	}
	return Unproven
}

func (i Identifier) byCheck(ctx context.Context, unreachable Finding) Finding {
	switch result := i.probe.run(ctx); {
	case result.Lacks != shortage.None:
		return Unknown
	case result.State == Up && !result.ReadinessUnknown:
		return Genuine
	case result.State == Unreachable:
		return unreachable
	}
	return Unproven
}

func (i Identifier) byCertificate(conn net.Conn) Finding {
	p := i.probe
	settings, err := p.credentials.tlsConfig(hostOnly(p.host()))
	if err != nil {
		return Unknown
	}
	if p.greet(conn) != nil {
		return Unproven
	}
	settings.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return p.credentials.certificate()
	}
	secure := tls.Client(conn, settings)
	defer secure.Close()
	err = secure.Handshake()
	_, refuted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case refuted || notTLS:
		return Stranger
	case err == nil:
		return Genuine
	}
	return Unproven
}

// Once checks a target a single time.
func Once(ctx context.Context, check config.Check, target netip.AddrPort) Result {
	return newProbe(check, target).run(ctx)
}
