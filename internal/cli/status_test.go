package cli

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/notice"
)

func TestStatusExplainsWhatIsWrongAndKeepsTextText(t *testing.T) {
	now, ip := time.Now(), netip.MustParseAddr
	var out strings.Builder
	writeStatus(&out, api.Status{
		Cluster: "lab", Node: "n1",
		Nodes: []api.Node{
			{Name: "n1", Address: ip("198.51.100.11"), State: api.NodeUp, Labels: map[string]string{"zone": "a\x1b[2J"}},
			{Name: "n2", Address: ip("198.51.100.12"), State: api.NodeDraining},
			{Name: "n3", State: api.NodeDown},
		},
		Addresses: []api.Address{{
			Name: "api", IPs: []netip.Addr{ip("198.51.100.100")}, Holder: "n1", Since: now.Add(-3 * time.Hour),
			Reason: "the holder was drained", Draining: []api.Drain{{Node: "n2", Connections: 4}},
			Unfit: []api.Unfit{{Node: "n2", Reason: "it is drained"}},
		}},
		Balancers: []api.Balancer{{Name: "api", Node: "n1", Listen: []string{"198.51.100.100:6443"}, Backends: []api.Backend{
			{Name: "n1", State: "up"}, {Name: "n3", State: "unreachable", Since: now.Add(-time.Minute), Reason: "refused"},
		}}},
		Warnings: notice.Warnings{{Code: notice.SlowDisk, Message: "same", Node: "n1"}, {Code: notice.SlowDisk, Message: "same", Node: "n2"}},
	}, now)
	squeezed := strings.Join(strings.Fields(out.String()), " ")
	for _, want := range []string{
		"2 of 3 nodes up",
		`zone=a\x1b[2J`,
		"api 198.51.100.100 n1 none 3h the holder was drained",
		"api: n2 is draining (connections left: 4)",
		"api: n2 not fit: it is drained",
		"api 198.51.100.100:6443 n1 1 of 2 up 0",
		"api: n3 is unreachable for 60s: refused",
		"WARNINGS n1, n2: same [slow-disk]",
	} {
		if !strings.Contains(squeezed, want) {
			t.Errorf("no %q in:\n%s", want, out.String())
		}
	}
}

func TestExitStatus(t *testing.T) {
	empty := t.TempDir()
	for line, want := range map[string]int{
		"version":                       0,
		"status --data " + empty:        1,
		"run --config " + empty + "/no": 1,
		"frobnicate":                    2,
		"move":                          2,
		"status --jason":                2,
		"run --label zone":              2,
		"run --log-format xml":          2,
	} {
		var stdout, stderr strings.Builder
		got := Main(t.Context(), strings.Fields(line), &stdout, &stderr)
		if got != want || want != 0 && (stdout.Len() > 0 || stderr.Len() == 0) {
			t.Errorf("drover %s: status %d, want %d; stdout %q, stderr %q", line, got, want, stdout.String(), stderr.String())
		}
	}
}

func TestStatusGivesEachRemedyOnceAndNoSymptom(t *testing.T) {
	warnings := notice.Warnings{
		notice.SecretRotation.Warn("rotating"),
		notice.GossipFiltered.Warn("no gossip").On("n1"),
		notice.GossipPort.Warn("taken").On("n1"),
		notice.GossipPort.Warn("refused").On("n2"),
		notice.GossipPort.Warn("taken").On("n3"),
		notice.StoreFull.Warn("full; delete keys"),
	}
	warnings.Explain()
	var out strings.Builder
	writeWarnings(&out, warnings)
	want := `
WARNINGS
  PROBLEM full; delete keys [store-full]
  n1, n3: taken [gossip-port]
  n2: refused [gossip-port]
    Stop the other program, or change ` + "`port`" + `.
  NOTE rotating [secret-rotation]
  and others that follow from these; see --json
`
	if out.String() != want {
		t.Errorf("got%swant%s", out.String(), want)
	}
}
