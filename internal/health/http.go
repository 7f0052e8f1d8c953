package health

import (
	"bufio"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"drover/internal/config"
)

// maxResponse is the most bytes that a check reads of an answer.
const maxResponse = 64 << 10

// converse runs the TLS and HTTP parts of a check on an open connection.
func (p *probe) converse(conn net.Conn) (Result, error) {
	if p.check.Kind == config.CheckHTTP {
		return p.get(conn)
	}
	settings, err := p.credentials.tlsConfig(hostOnly(p.host()))
	if err != nil {
		return Result{}, err
	}
	askedForCertificate := false
	settings.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		askedForCertificate = true
		return p.credentials.certificate()
	}
	secure := tls.Client(conn, settings)
	defer secure.Close()

	result := Result{State: Up}
	if err = secure.Handshake(); err == nil && p.check.Kind == config.CheckHTTPS {
		result, err = p.get(secure)
	}
	if askedForCertificate && p.check.Cert == nil && isAlert(err) {
		return readinessUnknown("it wants a client certificate"), nil
	}
	return result, err
}

func (p *probe) get(conn net.Conn) (Result, error) {
	target, err := url.ParseRequestURI(cmp.Or(p.check.Path, "/"))
	if err != nil {
		return Result{}, err
	}
	request := &http.Request{
		Method: http.MethodGet, URL: target, Host: p.host(), Close: true,
		Header: http.Header{"User-Agent": {"drover-check"}, "Accept": {"*/*"}},
	}
	if token := p.credentials.bearerToken(); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	// A server that hangs up early has often said why, so read in any case.
	writeErr := request.Write(conn)
	if _, broken := errors.AsType[*net.OpError](writeErr); writeErr != nil && !broken {
		return Result{}, writeErr
	}
	status, err := readStatus(bufio.NewReader(io.LimitReader(conn, maxResponse)), request)
	if err != nil {
		return Result{}, err
	}
	return p.judge(status), nil
}

// readStatus returns the status of the final response, past any 1xx.
func readStatus(r *bufio.Reader, request *http.Request) (int, error) {
	for {
		response, err := http.ReadResponse(r, request)
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return 0, errors.New("no complete HTTP answer")
		}
		if err != nil {
			return 0, err
		}
		if response.StatusCode < http.StatusOK {
			response.Body.Close()
			continue
		}
		// The body is left unread: it may never end.
		return response.StatusCode, nil
	}
}

func (p *probe) judge(status int) Result {
	answer := printable(fmt.Sprintf("HTTP %d %s", status, http.StatusText(status)))
	denied := status == http.StatusUnauthorized || status == http.StatusForbidden
	switch {
	case status < http.StatusBadRequest:
		return Result{State: Up}
	case denied && p.check.Token == nil && p.check.Cert == nil:
		return readinessUnknown(answer)
	case denied:
		return notReady("%s: the check's credentials were refused", answer)
	default:
		return notReady("%s", answer)
	}
}

func readinessUnknown(why string) Result {
	return Result{State: Up, ReadinessUnknown: true, Reason: "readiness is unknown: " + why}
}

func (p *probe) host() string { return cmp.Or(p.check.Host, p.address) }

func hostOnly(hostport string) string {
	if host, _, err := net.SplitHostPort(hostport); err == nil {
		return host
	}
	return hostport
}

// isAlert reports whether the peer ended TLS with an alert. crypto/tls has no
// exported type for one that it received.
func isAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}
