// Package metrics writes what a node knows in Prometheus's format. The parts keep
// plain counters, so nothing on the path of traffic knows of Prometheus.
package metrics

import (
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"drover/internal/api"
	"drover/internal/web/access"
	"drover/internal/web/webhook"
)

// Own is what the web process adds to the node's vitals.
type Own struct {
	Logins    access.Counts
	Webhook   webhook.Counts
	Processes []Process
}

// Handler serves one scrape.
func Handler(vitals api.Vitals, own Own) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(scrape{vitals, own}) // it describes nothing, so nothing can clash
	// Two backends may share a name and an address while one leaves. The first is served.
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

type scrape struct {
	api.Vitals
	own Own
}

func (scrape) Describe(chan<- *prometheus.Desc) {}

func (s scrape) Collect(out chan<- prometheus.Metric) {
	w := writer{out: out}
	s.node(w)
	s.addresses(w)
	s.store(w)
	s.balancers(w)
	s.dns(w)
	s.services(w)
	s.jobs(w)
	s.kubernetes(w)
	s.web(w)
}

// writer sends metrics that share some labels.
type writer struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (w writer) with(name, value string) writer {
	labels := prometheus.Labels{name: strings.ToValidUTF8(value, "\ufffd")}
	for name, value := range w.labels {
		labels[name] = value
	}
	return writer{w.out, labels}
}

func (w writer) send(kind prometheus.ValueType, name, help string, value float64) {
	if metric, err := prometheus.NewConstMetric(prometheus.NewDesc("drover_"+name, help, nil, w.labels), kind, value); err == nil {
		w.out <- metric
	}
}

func (w writer) gauge(name, help string, value float64) {
	w.send(prometheus.GaugeValue, name, help, value)
}

func (w writer) count(name, help string, value int) { w.gauge(name, help, float64(value)) }

func (w writer) counter(name, help string, value uint64) {
	w.send(prometheus.CounterValue, name, help, float64(value))
}

func (w writer) flag(name, help string, value bool) {
	if value {
		w.gauge(name, help, 1)
	} else {
		w.gauge(name, help, 0)
	}
}
