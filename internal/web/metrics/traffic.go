package metrics

import (
	"fmt"

	"drover/internal/api"
)

func (s scrape) balancers(w writer) {
	for _, pool := range s.Pools {
		w := w.with("balancer", pool.Name)
		queued, refused := pool.Queue.Current, pool.Queue.Refused
		if c := pool.Clients; c != nil {
			queued, refused = queued+c.Queue.Current, refused+c.Queue.Refused
			w.count("balancer_clients", "Open client connections, or UDP sessions.", c.Current)
			w.counter("balancer_clients_total", "Client connections, or UDP sessions, ever.", c.Total)
			if c.Limit > 0 {
				w.count("balancer_clients_limit", "The limit on those, if there is one.", c.Limit)
			}
		}
		w.count("balancer_queued", "Clients that wait at a limit.", queued)
		w.counter("balancer_refused_total", "Clients turned away because a queue was full or too slow.", refused)
		traffic(w, "balancer", pool.Mode, pool.Traffic)
		configured, up := 0, 0
		for _, b := range pool.Backends {
			if !b.Removed {
				configured++
				backend(w, pool.Mode, b)
				if b.Health == "up" && b.Admin == api.AdminReady {
					up++
				}
			}
		}
		w.count("balancer_backends", "Backends of the balancer.", configured)
		w.count("balancer_backends_up", "Those that are up and not drained.", up)
	}
}

func backend(w writer, mode string, b api.BackendStats) {
	w = w.with("backend", b.Name).with("backend_address", b.Address.String())
	w.flag("backend_up", "Whether the backend passes its check from this node.", b.Health == "up")
	w.flag("backend_other_role", "Whether it is healthy, in a role that is not this balancer's.", b.Health == "other-role")
	w.flag("backend_drained", "Whether an operator has drained it.", b.Admin != api.AdminReady)
	w.count("backend_weight", "Its weight.", b.Weight)
	w.count("backend_connections", "Its open connections.", b.Connections)
	w.counter("backend_downs_total", "How often it has gone down.", b.Downs)
	w.gauge("backend_connect_seconds", "The time to connect to it, smoothed.", b.ConnectTime.Seconds())
	if b.LastCheck != nil {
		w.gauge("backend_check_seconds", "How long its last check took.", b.LastCheck.Took.Seconds())
	}
	traffic(w, "backend", mode, b.Traffic)
}

// traffic serves a backend, and also a balancer, whose sums outlast its backends.
func traffic(w writer, of, mode string, t api.Traffic) {
	w.counter(of+"_forwarded_total", "Connections, HTTP requests or UDP sessions passed on.", t.Total)
	for direction, n := range map[string]uint64{"in": t.BytesIn, "out": t.BytesOut} {
		w.with("direction", direction).counter(of+"_bytes_total", "Bytes from clients (in) and to them (out).", n)
	}
	for stage, n := range map[string]uint64{"connect": t.ConnectErrors, "answer": t.AnswerErrors} {
		w.with("stage", stage).counter(of+"_errors_total", "Failures to connect to a backend, or to get its answer.", n)
	}
	if mode == "http" {
		for i, n := range t.Responses {
			w.with("class", fmt.Sprintf("%dxx", i+1)).counter(of+"_http_responses_total", "HTTP responses of backends, by class.", n)
		}
	}
}

func (s scrape) dns(w writer) {
	if s.DNS == nil {
		return
	}
	for code, n := range s.DNS.Answers {
		w.with("rcode", code).counter("dns_answers_total", "Answers to well-formed DNS queries, by response code.", n)
	}
	for cache, n := range map[string]uint64{"hit": s.DNS.Cached, "miss": s.DNS.Forwarded} {
		w.with("cache", cache).counter("dns_forwarded_total", "Queries for the names of other servers.", n)
	}
}
