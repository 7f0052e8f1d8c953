package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"drover/internal/api"
)

var openSearch = flag.String("opensearch", "", "a prefix into which conda-forge's opensearch is installed, for the trial of its example")

// searchAnswer has the fields of OpenSearch's answers that the trial reads.
type searchAnswer struct {
	Count int `json:"count"`
}

// search repeats a request to the floating address until it succeeds.
func (h *herd) search(method, path, body string) (answer searchAnswer) {
	h.t.Helper()
	client := http.Client{Timeout: 15 * time.Second, Transport: &http.Transport{DialContext: h.client.Dial, DisableKeepAlives: true}}
	last := ""
	for deadline := time.Now().Add(5 * time.Minute); time.Now().Before(deadline); time.Sleep(time.Second) {
		request, err := http.NewRequest(method, fmt.Sprintf("http://%s:9200%s", front, path), strings.NewReader(body))
		must(h.t, err)
		request.Header.Set("Content-Type", "application/json")
		response, err := client.Do(request)
		if err != nil {
			last = err.Error()
			continue
		}
		err = json.NewDecoder(response.Body).Decode(&answer)
		response.Body.Close()
		if last = response.Status; err == nil && response.StatusCode < http.StatusMultipleChoices {
			return answer
		}
	}
	h.t.Fatalf("%s %s: %s\n%s", method, path, last, h.nodes[0].cli("logs", "search", "-n", "30"))
	return answer
}

// hideTransport gives each node's transport a loopback address, which NAT carries to the other
// nodes. Off loopback, OpenSearch demands kernel settings that a test must not change.
func (h *herd) hideTransport() {
	for i, n := range h.nodes {
		var rules strings.Builder
		for j, peer := range h.nodes {
			if j != i {
				fmt.Fprintf(&rules, "ip daddr 127.0.1.%d tcp dport 9300 dnat to %s;", j+1, peer.IP())
			}
		}
		own := fmt.Sprintf("ip daddr %s tcp dport 9300 dnat to 127.0.1.%d;", n.IP(), i+1)
		n.Nft("flush ruleset\ntable ip transport {" +
			"\nchain out { type nat hook output priority -100;" + own + rules.String() + "}" +
			"\nchain in { type nat hook prerouting priority -100;" + own + "}" +
			"\nchain post { type nat hook postrouting priority 100; oifname eth0 tcp dport 9300 masquerade; }\n}")
		n.Sysctl("net/ipv4/conf/all/route_localnet", "1")
	}
}

func TestExampleOpenSearch(t *testing.T) {
	if *openSearch == "" {
		t.Skip("a trial: see docs/testing.md")
	}
	home := filepath.Join(*openSearch, "libexec/opensearch")
	must(t, os.MkdirAll(filepath.Join(home, "plugins"), 0o755)) // the package lacks it
	h := example(t, "opensearch.yaml", "opensearch.sh")
	fit := strings.NewReplacer(
		"OPENSEARCH_HOME: /opt/opensearch", "OPENSEARCH_HOME: "+home+"\n      OPENSEARCH_JAVA_HOME: "+filepath.Join(*openSearch, "lib/jvm"),
		"-Xms2g -Xmx2g", "-Xms400m -Xmx400m -XX:TieredStopAtLevel=1",
		"nofile: 65535", "nofile: 8192",
		"- -Enode.name", "- -Etransport.host=transport\n      - -Ecluster.routing.allocation.disk.threshold_enabled=false\n      - -Enode.name")
	for i, n := range h.nodes {
		text, err := os.ReadFile(n.drover.ConfigFile())
		must(t, err)
		must(t, n.drover.Configure(fit.Replace(string(text))))
		must(t, os.WriteFile(n.Etc("resolv.conf"), []byte("nameserver 198.51.100.100\n"), 0o644))
		must(t, os.WriteFile(n.Etc("hosts"), fmt.Appendf(nil, "127.0.0.1 localhost %s\n127.0.1.%d transport\n", n.Name, i+1), 0o644))
	}
	h.hideTransport()
	h.start()

	const whole = "/_cluster/health?wait_for_nodes=3&wait_for_status=green&timeout=5s"
	written := 0
	write := func() {
		written++
		h.search(http.MethodPut, fmt.Sprint("/docs/_doc/", written), "{}")
	}
	writeAndCount := func(when string) {
		t.Helper()
		for range 20 {
			write()
		}
		h.search(http.MethodPost, "/docs/_refresh", "")
		if got := h.search(http.MethodGet, "/docs/_count", "").Count; got != written {
			t.Fatalf("%s it has %d of %d documents", when, got, written)
		}
		t.Logf("%s it has all %d documents", when, written)
	}
	h.search(http.MethodGet, whole, "")
	h.search(http.MethodPut, "/docs", `{"settings": {"number_of_shards": 3, "number_of_replicas": 1}}`)
	h.search(http.MethodGet, whole, "")
	writeAndCount("at first")

	lost := h.holder(front)
	lost.PowerOff()
	writeAndCount("after a power cut")
	lost.PowerOn()
	h.hideTransport()
	lost.start()
	h.search(http.MethodGet, whole, "")

	asked := h.except(lost)[0]
	before := asked.awaitService("search", "steady", func(s api.Service) bool { return s.State == api.ServiceSteady && s.Ready == 3 })
	asked.cli("restart", "search", "--no-wait")
	for count := 1; count <= 3; count++ {
		asked.awaitService("search", fmt.Sprint("restarted on ", count, " nodes"), func(s api.Service) bool {
			write()
			if s.Ready < 2 {
				t.Fatalf("the restart took its majority: %+v", s)
			}
			return s.Ready == 3 && fresh(before, s) >= count
		})
	}
	h.search(http.MethodGet, whole, "")
	writeAndCount("after a rolling restart")
}
