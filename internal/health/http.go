package health

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/md5"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"

	"drover/internal/config"
	"drover/internal/proxyproto"
)

// maxResponse is the most bytes that a check reads of an answer.
const maxResponse = 64 << 10

// converse runs what a check does on an open connection.
func (p *probe) converse(conn net.Conn, path string) (Result, error) {
	if err := p.greet(conn); err != nil {
		return Result{}, err
	}
	switch p.check.Kind {
	case config.CheckTCP:
		return p.follow(conn)
	case config.CheckMySQL:
		return p.logIn(conn)
	case config.CheckHTTP:
		return p.get(conn, path)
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

	var result Result
	if err = secure.Handshake(); err == nil && p.check.Kind == config.CheckHTTPS {
		result, err = p.get(secure, path)
	} else if err == nil {
		result, err = p.follow(secure)
	}
	expects := p.check.Expects() || p.check.Body != "" || p.check.BodyMD5 != "" || len(p.check.Status) > 0
	if askedForCertificate && (p.check.Cert == nil || p.check.NodeCert) && isAlert(err) && !expects {
		return readinessUnknown("it wants a client certificate"), nil
	}
	if askedForCertificate && p.check.Cert != nil && isAlert(err) {
		return unanswered("%s", cause(err)), nil
	}
	return result, err
}

// greet sends the PROXY header, if the target expects one. Version 2 has a command for
// a proxy's own connections. Version 1 has only UNKNOWN, which Postfix refuses, so there
// the check names itself as the client.
func (p *probe) greet(conn net.Conn) (err error) {
	switch p.check.SendProxy {
	case config.ProxyV1:
		own := proxyproto.Header{Source: endOf(conn.LocalAddr()), Destination: endOf(conn.RemoteAddr())}
		_, err = conn.Write(own.Append(nil, config.ProxyV1))
	case config.ProxyV2:
		_, err = io.WriteString(conn, proxyproto.Local)
	}
	return err
}

func endOf(addr net.Addr) netip.AddrPort {
	end := addr.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(end.Addr().Unmap(), end.Port())
}

func (p *probe) get(conn net.Conn, path string) (Result, error) {
	target, err := url.ParseRequestURI(cmp.Or(path, "/"))
	if err != nil {
		return Result{}, err
	}
	request := &http.Request{
		Method: cmp.Or(p.check.Method, http.MethodGet), URL: target, Host: p.host(), Close: true,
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
	status, body, err := readAnswer(bufio.NewReader(io.LimitReader(conn, maxResponse)), request)
	if err != nil {
		return Result{}, err
	}
	result := p.judge(status)
	result.BadStatus = result.State == NotReady
	if result.ReadinessUnknown && p.withheld != "" {
		return result, nil // the body is that of a refusal
	}
	if result.State == Up && p.check.Body != "" && !holds(body, p.check.Body) {
		return notReady("HTTP %d, but the body lacks %s", status, excerpt([]byte(p.check.Body))), nil
	}
	if result.State == Up && p.check.BodyMD5 != "" {
		hash := md5.New()
		if _, err := io.Copy(hash, body); err != nil {
			return notReady("HTTP %d, but the body is cut short or longer than %d KiB", status, maxResponse>>10), nil //nolint:nilerr // it has answered, so it is reachable
		}
		if hex.EncodeToString(hash.Sum(nil)) != p.check.BodyMD5 {
			return notReady("HTTP %d, but the body has another MD5 sum", status), nil
		}
	}
	return result, nil
}

// holds reads only until it has found the text, since a body may never end.
func holds(body io.Reader, text string) bool {
	var seen []byte
	for buf := make([]byte, 4096); ; {
		n, err := body.Read(buf)
		seen = append(seen, buf[:n]...)
		if found := bytes.Contains(seen, []byte(text)); found || err != nil {
			return found
		}
	}
}

// readAnswer returns the final response, past any 1xx.
func readAnswer(r *bufio.Reader, request *http.Request) (status int, body io.Reader, err error) {
	for {
		response, err := http.ReadResponse(r, request)
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return 0, nil, errors.New("no complete HTTP answer")
		}
		if err != nil {
			return 0, nil, err
		}
		if response.StatusCode < http.StatusOK {
			response.Body.Close()
			continue
		}
		// Closing the body would read it to an end that may never come.
		return response.StatusCode, response.Body, nil
	}
}

func (p *probe) judge(status int) Result {
	answer := printable(fmt.Sprintf("HTTP %d %s", status, http.StatusText(status)))
	denied := status == http.StatusUnauthorized || status == http.StatusForbidden
	expected := func(r config.StatusRange) bool { return status >= r.Low && status <= r.High }
	switch {
	case slices.ContainsFunc(p.check.Status, expected):
		return Result{State: Up}
	case denied && p.withheld != "":
		return p.unasked()
	case len(p.check.Status) > 0:
		return notReady("%s", answer)
	case status < http.StatusBadRequest:
		return Result{State: Up}
	case denied && p.check.Token == nil && p.check.Cert == nil:
		return readinessUnknown(answer)
	case denied && p.check.Token == nil && p.check.NodeCert:
		return p.judgeNodeCert(status, answer)
	case denied:
		return unanswered("%s: the check's credentials were refused", answer)
	default:
		return notReady("%s", answer)
	}
}

// judgeNodeCert does not hold this node's missing or outdated certificate against the server.
// An API server that knows the certificate and still forbids is starting: it has not read its roles yet.
func (p *probe) judgeNodeCert(status int, answer string) Result {
	switch {
	case p.credentials.pair == nil:
		return readinessUnknown("this node has no certificate at " + p.check.Cert.Path)
	case status == http.StatusUnauthorized:
		return readinessUnknown("the server does not accept " + p.check.Cert.Path)
	}
	return notReady("%s", answer)
}

func readinessUnknown(why string) Result {
	return Result{State: Up, ReadinessUnknown: true, Reason: "readiness is unknown: " + why}
}

// unasked is the result of a check that cannot get its answer without a credential.
func (p *probe) unasked() Result {
	return readinessUnknown("the check has no ca to verify the server by, so it withholds " + p.withheld)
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
