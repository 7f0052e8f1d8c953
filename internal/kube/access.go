package kube

import (
	"net/http"
	"net/url"

	"k8s.io/client-go/rest"
)

// Access is a way to an API server that needs no file and no command, so a process
// without the rights for those can be given it. A bearer token goes beside it, as a new
// one needs no new client.
type Access struct {
	Server, Proxy      string
	TLS                rest.TLSClientConfig
	DisableCompression bool
	Username, Password string
	Impersonate        rest.ImpersonationConfig
}

// Config returns the settings for New. Each request takes the token of the moment, if
// there is one, and refused is called when the server does not know the user.
func (a Access) Config(token func() string, refused func()) (*rest.Config, error) {
	cfg := &rest.Config{
		Host: a.Server, TLSClientConfig: a.TLS, DisableCompression: a.DisableCompression,
		Username: a.Username, Password: a.Password, Impersonate: a.Impersonate,
	}
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return bearer{next, token, refused} })
	if a.Proxy == "" {
		return cfg, nil
	}
	proxy, err := url.Parse(a.Proxy)
	cfg.Proxy = http.ProxyURL(proxy)
	return cfg, err
}

type bearer struct {
	next    http.RoundTripper
	token   func() string
	refused func()
}

func (b bearer) RoundTrip(request *http.Request) (*http.Response, error) {
	if token := b.token(); token != "" {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := b.next.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		b.refused()
	}
	return response, err
}

// WrappedRoundTripper lets Client.Close find the connections.
func (b bearer) WrappedRoundTripper() http.RoundTripper { return b.next }
