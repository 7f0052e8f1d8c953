package web

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"

	"drover/internal/api"
	"drover/internal/notice"
	"drover/internal/web/access"
	"drover/internal/web/page"
)

// policy lets the page use its own files and API, and nothing else. With trusted
// types and no policy for them, the browser refuses to parse any string as HTML.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// dashboard is the handler of the dashboard's listeners.
type dashboard struct {
	keeper   *keeper
	gate     *access.Gate
	record   notice.Recorder
	settings atomic.Pointer[Settings]
	mux      *http.ServeMux
	origins  http.CrossOriginProtection
	graphs   graphs
	overview *shared[api.Overview]
}

func newDashboard(k *keeper, gate *access.Gate, p *probes, record notice.Recorder) *dashboard {
	d := &dashboard{keeper: k, gate: gate, record: record, mux: http.NewServeMux()}
	d.settings.Store(&Settings{})
	d.overview = share(k, fresh, d.look)
	page.Add(d.mux)
	p.addHealth(d.mux, false)
	d.addSessions()
	d.addAPI(p)
	return d
}

func (d *dashboard) configure(s Settings) {
	rules := access.Rules{Keys: s.SessionKeys, Logouts: s.Logouts}
	if s.Dashboard != nil {
		rules.Users = s.Dashboard.Users
	}
	d.gate.Configure(rules)
	d.settings.Store(&s)
}

func (d *dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range map[string]string{
		"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY",
		"Referrer-Policy": "same-origin", "Cross-Origin-Resource-Policy": "same-origin", "Cache-Control": "no-store",
	} {
		w.Header().Set(name, value)
	}
	board := d.settings.Load().Dashboard
	local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	switch path := r.URL.Path; {
	case board == nil:
		refuse(w, http.StatusServiceUnavailable, "the dashboard is off")
	case d.origins.Check(r) != nil:
		refuse(w, http.StatusForbidden, "this request comes from another site's page")
	case r.TLS != nil, board.Plain, ipOf(local.String()).IsLoopback(), path == "/healthz", path == "/readyz":
		d.mux.ServeHTTP(w, r)
	case r.Method == http.MethodGet && !strings.HasPrefix(path, "/v1/"):
		http.Redirect(w, r, "https://"+r.Host+r.URL.RequestURI(), http.StatusTemporaryRedirect)
	default:
		refuse(w, http.StatusBadRequest, "this port speaks TLS; start the URL with https://")
	}
}

func answer[Body any](w http.ResponseWriter, status int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client has gone
}

func refuse(w http.ResponseWriter, status int, format string, args ...any) {
	answer(w, status, api.Refusal{Message: fmt.Sprintf(format, args...)})
}

func pattern[Request, Answer any](route api.Route[Request, Answer]) string {
	return route.Method + " " + route.Path
}
