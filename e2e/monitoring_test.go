package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"drover/internal/lab/labtest"
	"drover/internal/web/webhook"
)

const (
	alertRules       = "../packaging/prometheus/alerts.yml"
	grafanaDashboard = "../packaging/grafana/drover.json"
)

func contentOf(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func TestMetricsProbesAndWebhook(t *testing.T) {
	h := prepare(t, plan{size: 2, config: `
addresses: {front: 198.51.100.100}
balancers:
  web: {listen: "front:80", mode: http, backends: ["$WEB"], limits: {connections: 100}}
dns: {listen: "front:53", zones: {lab.example: {names: {www: front}}}}
services:
  app: {replicas: all, ` + program("v1") + `}
jobs: {dump: {schedule: "@yearly", command: ["true"]}}
kubernetes: {kubeconfig: not-there-yet, pool: [198.51.100.110]}
metrics: {listen: ":9640"}
webhook: {url: "http://198.51.100.250:8081/hook", events: ["address-*"]}
`})
	var (
		mu     sync.Mutex
		posted []webhook.Body
	)
	receiver := &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var body webhook.Body
		if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
			return // a node that stops
		}
		mu.Lock()
		defer mu.Unlock()
		posted = append(posted, body)
	})}
	defer receiver.Close()
	h.web.AddAddress("198.51.100.250/24")
	h.start()
	h.settle()
	holder := h.holder(front)
	standby := h.except(holder)[0]
	at := func(n *node, path string) string { return urlOf("http", n.IP(), 9640) + path }

	// Events wait for a receiver that is down.
	holder.awaitWarning("webhook-failed", holder)
	h.awaitPage(at(holder, "/metrics"), http.StatusOK, `drover_warnings{code="webhook-failed"} 1`)
	listener := h.web.Listen("tcp", ":8081")
	go func() { _ = receiver.Serve(listener) }() // it ends by Close

	h.awaitSpread("app", "1/1")
	holder.cli("job", "run", "dump")
	for range 3 {
		h.served(h.from(h.client, front))
	}
	h.awaitDig(h.client, front, front.String(), "+short", "www.lab.example")
	// A client may have had to ask again, but the self-check's many queries do not count.
	counted := regexp.MustCompile(`(?s)balancer_http_responses_total\{balancer="web",class="2xx"\} [3-9]\n.*\{rcode="NOERROR"\} [1-5]\n`)
	labtest.Eventually(t, "the requests and the query to be counted", func() bool {
		_, scrape := h.fetch(at(holder, "/metrics"))
		return counted.MatchString(scrape)
	})
	served := h.awaitPage(at(holder, "/metrics"), http.StatusOK,
		`drover_address_held{address="front"} 1`, `drover_address_standbys{address="front"} 1`, `drover_peer_up{peer="`+standby.Name+`"} 1`,
		`drover_balancer_backends_up{balancer="web"} 1`,
		`drover_dns_answers_total{rcode="REFUSED"} 0`, "drover_store_quorum 1",
		"drover_store_size_bytes", "drover_kubernetes_watching 0",
		`drover_job_runs_total{job_name="dump",result="succeeded"} 1`,
		`drover_service_replicas_ready{service="app"} 2`, `drover_warnings{code="store-two-nodes"} 1`,
		`drover_process_open_files{process="keeper"}`, `{process="worker"}`, `{process="store"}`, `{process="web"}`)
	h.awaitPage(at(standby, "/metrics"), http.StatusOK, `drover_address_held{address="front"} 0`, `drover_address_has_holder{address="front"} 1`)
	wantOnlyServedNames(t, served)
	promtool(t, served, "check", "metrics")

	h.awaitPage(at(holder, "/readyz"), http.StatusOK)
	holder.cli("drain", holder.Name)
	h.awaitPage(at(holder, "/readyz"), http.StatusServiceUnavailable, "drained")
	h.awaitPage(at(holder, "/healthz"), http.StatusOK)
	must(t, holder.drover.SignalWorkers(pause))
	h.awaitPage(at(holder, "/healthz"), http.StatusServiceUnavailable, "self-check")

	labtest.Eventually(t, "both holders' events at the webhook", func() bool {
		mu.Lock()
		defer mu.Unlock()
		takers := map[string]bool{}
		for _, body := range posted {
			if !strings.HasPrefix(body.Kind.String(), "address-") || body.Cluster != "lab" {
				t.Fatalf("unwanted at the webhook: %+v", body)
			}
			takers[body.Node] = takers[body.Node] || body.Kind.String() == "address-taken" && body.Subject == "front"
		}
		return takers[holder.Name] && takers[standby.Name]
	})
}

// wantOnlyServedNames holds the alert rules, Grafana and the manual to a real scrape.
func wantOnlyServedNames(t *testing.T, scrape string) {
	t.Helper()
	metric := regexp.MustCompile(`\bdrover_[a-z_]+`)
	served, manual := metric.FindAllString(scrape, -1), contentOf(t, "../docs/operate/monitoring.md")
	for _, path := range []string{alertRules, grafanaDashboard, "../docs/operate/monitoring.md"} {
		text := contentOf(t, path)
		for _, name := range metric.FindAllString(text, -1) {
			if !slices.Contains(served, name) {
				t.Errorf("%s names %s, which is not served", path, name)
			}
		}
		for _, list := range regexp.MustCompile(`\b(?:by|on|group_left) \(([a-z_, ]+)\)`).FindAllStringSubmatch(text, -1) {
			for label := range strings.SplitSeq(list[1], ", ") {
				if label != "job" && label != "instance" && !regexp.MustCompile(`[{,]`+label+`="`).MatchString(scrape) {
					t.Errorf("%s groups by %s, which is no label", path, label)
				}
			}
		}
	}
	slices.Sort(served)
	for _, name := range slices.Compact(served) {
		if !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("docs/operate/monitoring.md lacks %s", name)
		}
	}
}

func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	labtest.Need(t, "promtool")
	cmd := exec.Command("promtool", args...)
	cmd.Stdin = strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %v: %v\n%s", args, err, out)
	}
}

func TestPrometheusTakesTheRulesAndGrafanasQueries(t *testing.T) {
	t.Parallel()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must(t, json.Unmarshal([]byte(contentOf(t, grafanaDashboard)), &dashboard))
	rules, count := "groups:\n- name: grafana\n  rules:\n", 0
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			count++
			rules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", count, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	if count == 0 {
		t.Fatal("the Grafana dashboard has no query")
	}
	queries := filepath.Join(t.TempDir(), "queries.yml")
	must(t, os.WriteFile(queries, []byte(rules), 0o644))
	promtool(t, "", "check", "rules", alertRules, queries)
	promtool(t, "", "test", "rules", "../packaging/prometheus/alerts_test.yml")
}
