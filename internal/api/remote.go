package api

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// ErrLoginEnded is the failure of a token that has expired or was ended.
var ErrLoginEnded = errors.New("the login has ended")

// Remote is a cluster's dashboard listener, and the means to use it.
type Remote struct {
	Server string `json:"server"` // as ParseServer returns it
	// The server is known by its key's Fingerprint, or else by the authorities in
	// CA, or else by the system's.
	Fingerprint string `json:"fingerprint,omitempty"`
	CA          string `json:"ca,omitempty"` // in PEM
	Token       string `json:"token,omitempty"`
}

// ParseServer checks a server's URL, and writes it in one way. Without a scheme it
// is https.
func ParseServer(text string) (string, error) {
	if text = strings.TrimSpace(text); !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http":
		return "", errors.New("a server is a URL such as https://198.51.100.100:9090")
	case u.User != nil:
		return "", errors.New("a server's URL has no user or password; use `drover login --user`")
	case strings.Trim(u.Path, "/") != "":
		return "", errors.New("a server's URL has no path")
	}
	return u.Scheme + "://" + strings.ToLower(u.Host), nil
}

// InTheClear reports whether what is sent to the server crosses a network unencrypted.
func (r Remote) InTheClear() bool {
	u, err := url.Parse(r.Server)
	if err != nil || u.Scheme == "https" {
		return false
	}
	ip, _ := netip.ParseAddr(u.Hostname())
	return !ip.IsLoopback() && u.Hostname() != "localhost"
}

// Fingerprint names a certificate's key, as curl's --pinnedpubkey does.
func Fingerprint(cert *x509.Certificate) string {
	sum := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
	return "sha256//" + base64.StdEncoding.EncodeToString(sum[:])
}

// NewRemoteClient returns a client that works from any machine.
func NewRemoteClient(r Remote) *Client {
	server, err := url.Parse(r.Server)
	if err != nil {
		return NewFailingClient(err)
	}
	transport := &http.Transport{
		// A kept connection would stay with a node that has given the address away.
		DisableKeepAlives: true, Proxy: http.ProxyFromEnvironment, TLSClientConfig: r.tls(),
		DialContext: (&net.Dialer{Timeout: lookTimeout / 2}).DialContext, TLSHandshakeTimeout: lookTimeout,
	}
	return &Client{&http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error {
			return fmt.Errorf("%s answers with a redirect; if it speaks TLS, start its URL with https://", r.Server)
		},
		Transport: roundTripper(func(request *http.Request) (*http.Response, error) {
			request = request.Clone(request.Context())
			request.URL.Scheme, request.URL.Host, request.Host = server.Scheme, server.Host, server.Host
			request.Header.Set("Content-Type", "application/json")
			if r.Token != "" {
				request.Header.Set("Authorization", "Bearer "+r.Token)
			}
			response, err := transport.RoundTrip(request)
			if err != nil {
				return nil, fmt.Errorf("cannot reach %s: %w", r.Server, err)
			}
			if response.StatusCode == http.StatusUnauthorized && r.Token != "" {
				response.Body.Close()
				return nil, fmt.Errorf("%w; run `drover login %s`", ErrLoginEnded, r.Server)
			}
			return response, nil
		}),
	}}
}

func (r Remote) tls() *tls.Config {
	settings := &tls.Config{}
	if r.Fingerprint != "" {
		settings.InsecureSkipVerify = true // the key itself is compared, whatever its name and issuer
		settings.VerifyConnection = func(state tls.ConnectionState) error {
			if got := Fingerprint(state.PeerCertificates[0]); got != r.Fingerprint {
				return fmt.Errorf("its key is %s, not %s; if `drover dashboard` on a node shows the new one, log in with it as --fingerprint", got, r.Fingerprint)
			}
			return nil
		}
	} else if r.CA != "" {
		settings.RootCAs = x509.NewCertPool()
		settings.RootCAs.AppendCertsFromPEM([]byte(r.CA)) // with none, nothing is trusted
	}
	return settings
}

// NewFailingClient returns a client whose every call fails with err.
func NewFailingClient(err error) *Client {
	return NewClientOver(roundTripper(func(*http.Request) (*http.Response, error) { return nil, err }))
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
