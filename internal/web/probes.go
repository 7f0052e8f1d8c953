package web

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/web/metrics"
)

// probes answers machines: /healthz, /readyz and /metrics. As a handler, it is
// the `metrics` listener.
type probes struct {
	*http.ServeMux
	keeper   *keeper
	own      func(context.Context) metrics.Own
	settings atomic.Pointer[config.Metrics]
}

func newProbes(k *keeper, own func(context.Context) metrics.Own) *probes {
	p := &probes{ServeMux: http.NewServeMux(), keeper: k, own: own}
	p.addHealth(p.ServeMux, true)
	p.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		if s := p.settings.Load(); s == nil || len(s.Allow) > 0 && !s.Allow.Contains(ipOf(r.RemoteAddr)) {
			http.Error(w, "this address is not under metrics.allow", http.StatusForbidden)
		} else {
			p.metrics(w, r)
		}
	})
	return p
}

// addHealth adds the two routes that never need a login. Their reasons name
// listeners and balancers, so the dashboard's port does not give them.
func (p *probes) addHealth(mux *http.ServeMux, explain bool) {
	for path, fault := range map[string]func(api.Condition) string{
		"/healthz": func(c api.Condition) string { return c.Unhealthy },
		"/readyz":  func(c api.Condition) string { return c.Unready },
	} {
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
			condition, err := p.keeper.condition.get(r.Context())
			why := fault(condition)
			if err != nil {
				why = err.Error()
			}
			switch {
			case why == "":
				w.Header().Set("Content-Type", "text/plain; charset=utf-8")
				fmt.Fprintln(w, "ok")
			case explain:
				http.Error(w, "not ok: "+why, http.StatusServiceUnavailable)
			default:
				http.Error(w, "not ok", http.StatusServiceUnavailable)
			}
		})
	}
}

func (p *probes) metrics(w http.ResponseWriter, r *http.Request) {
	vitals, err := p.keeper.vitals.get(r.Context())
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	metrics.Handler(vitals, p.own(r.Context())).ServeHTTP(w, r)
}
