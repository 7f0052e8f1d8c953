package web

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/notice"
	"drover/internal/web/access"
)

// The limits on a request's body.
const (
	smallBody  = 256 << 10
	configBody = 4 * config.MaxBundleSize // in base64, with room to spare
)

// rule opens a route of the control API to the network. A route without one is
// for the control socket alone.
type rule struct {
	pattern string
	role    config.Role
	changes bool
	limit   int64
}

func rules() []rule {
	return []rule{
		{pattern(api.GetProcess), config.ReadOnly, false, smallBody},
		{pattern(api.GetDashboard), config.ReadOnly, false, smallBody},
		{pattern(api.GetRevisions), config.ReadOnly, false, smallBody},
		{pattern(api.GetData), config.ReadOnly, false, smallBody},
		{pattern(api.PostStats), config.ReadOnly, false, smallBody},
		{pattern(api.PostWhatIf), config.ReadOnly, false, smallBody},
		{pattern(api.PostLogs), config.ReadOnly, false, smallBody},
		{pattern(api.PostJobHistory), config.ReadOnly, false, smallBody},
		// A config's text may hold passwords.
		{pattern(api.PostConfig), config.Admin, false, smallBody},
		{pattern(api.PostPlan), config.Admin, false, configBody},
		{pattern(api.PostApply), config.Admin, true, configBody},
		{pattern(api.PostRollback), config.Admin, true, smallBody},
		{pattern(api.PostRollbackService), config.Admin, true, smallBody},
		{pattern(api.PostRestart), config.Admin, true, smallBody},
		{pattern(api.PostPromote), config.Admin, true, smallBody},
		{pattern(api.PostGoals), config.Admin, false, smallBody},
		{pattern(api.PostScale), config.Admin, true, smallBody},
		{pattern(api.PostJobRun), config.Admin, true, smallBody},
		{pattern(api.PostJobCancel), config.Admin, true, smallBody},
		{pattern(api.PostMove), config.Admin, true, smallBody},
		{pattern(api.PostDrain), config.Admin, true, smallBody},
		{pattern(api.PostBackend), config.Admin, true, smallBody},
		{pattern(api.PostUseData), config.Admin, true, smallBody},
		{pattern(api.PostAbandon), config.Admin, true, smallBody},
		{pattern(api.PostForget), config.Admin, true, smallBody},
		// It changes nothing, but takes long, and makes the nodes probe any host.
		{pattern(api.PostDoctor), config.Admin, true, smallBody},
	}
}

func (d *dashboard) addAPI(p *probes) {
	d.handle(pattern(api.GetStatus), config.ReadOnly, serveShared(d.keeper.status))
	d.handle(pattern(api.GetEvents), config.ReadOnly, serveShared(d.keeper.events))
	d.handle(pattern(api.GetVitals), config.ReadOnly, serveShared(d.keeper.vitals))
	d.handle(pattern(api.GetOverview), config.ReadOnly, serveShared(d.overview))
	d.handle("GET /metrics", config.ReadOnly, func(w http.ResponseWriter, r *http.Request, _ access.Session) { p.metrics(w, r) })
	for _, rule := range rules() {
		d.handle(rule.pattern, rule.role, func(w http.ResponseWriter, r *http.Request, s access.Session) { d.forward(w, r, s, rule) })
	}
	d.handle("/v1/", config.ReadOnly, func(w http.ResponseWriter, r *http.Request, _ access.Session) {
		refuse(w, http.StatusNotFound, "%s %s is not open to the network; if it is a command, run it on a node", r.Method, r.URL.EscapedPath())
	})
}

func serveShared[T any](s *shared[T]) guarded {
	return func(w http.ResponseWriter, r *http.Request, _ access.Session) {
		if value, err := s.get(r.Context()); err != nil {
			refuse(w, http.StatusServiceUnavailable, "%v", err)
		} else {
			answer(w, http.StatusOK, value)
		}
	}
}

func (d *dashboard) forward(w http.ResponseWriter, r *http.Request, s access.Session, rule rule) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, rule.limit))
	if err != nil {
		refuse(w, http.StatusBadRequest, "unreadable request, or one of more than %d KiB: %v", rule.limit>>10, err)
		return
	}
	// A change takes as long as it takes.
	deadlines := http.NewResponseController(w)
	_, _ = deadlines.SetReadDeadline(time.Time{}), deadlines.SetWriteDeadline(time.Time{})
	ctx, through := r.Context(), d.keeper.looking
	if rule.changes {
		through = d.keeper.changing
		d.record(notice.RemoteChange, s.User, describeCall(s.User, r, body, rule))
	} else {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 2*answerWithin)
		defer cancel()
	}
	method, path, _ := strings.Cut(rule.pattern, " ")
	status, result, err := d.keeper.forward(ctx, through, method, path, body)
	if rule.changes {
		d.keeper.changes.Add(1)
	}
	_ = deadlines.SetWriteDeadline(time.Now().Add(time.Minute))
	if err != nil {
		refuse(w, http.StatusServiceUnavailable, "the node is busy, or does not answer: %v", err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(result) // the client has gone
}

// describeCall says who asks for what, but never quotes a config.
func describeCall(user string, r *http.Request, body []byte, rule rule) string {
	const longest = 200
	said := fmt.Sprintf("%s, from %s, asks for %s", user, ipOf(r.RemoteAddr), strings.TrimPrefix(r.URL.Path, "/v1/"))
	if details := new(bytes.Buffer); rule.limit == smallBody && json.Compact(details, body) == nil && details.Len() <= longest {
		said += " " + details.String()
	}
	return said
}
