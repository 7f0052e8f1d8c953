package notice

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

// shown lists the codes and nodes of the warnings that are not hidden.
func shown(ws ...Warning) string {
	Warnings(ws).Explain()
	var words []string
	for _, w := range slices.DeleteFunc(ws, Warning.Hidden) {
		words = append(words, strings.TrimSpace(fmt.Sprint(w.Code, " ", w.Node, w.Subject)))
	}
	return strings.Join(words, ", ")
}

func TestACauseHidesItsSymptomsWhileItLasts(t *testing.T) {
	on := func(code Code, node string) Warning { return code.Warn("text").On(node) }
	about := func(code Code, service string) Warning { return code.Warn("text").About(service) }
	for want, got := range map[string]string{
		"gossip-port n1":                     shown(on(GossipFiltered, "n1"), on(GossipPort, "n1")),
		"gossip-filtered n1":                 shown(on(GossipFiltered, "n1")),
		"gossip-filtered n2, gossip-port n1": shown(on(GossipPort, "n1"), on(GossipFiltered, "n2")),
		"store-no-quorum":                    shown(on(KubernetesBehind, "n1"), on(KubernetesBehind, "n2"), on(StoreNoQuorum, "")),
		"no-address n1":                      shown(on(DNSUpstreamDown, "n1"), on(Isolated, "n1"), on(NoAddress, "n1")),
		"service-at-risk db, service-degraded web": shown(
			about(ServiceAtRisk, "web"), about(ServiceDegraded, "web"), about(ServiceAtRisk, "db")),
		"store-full, clock-skew n1, secret-rotation": shown(on(SecretRotation, ""), on(ClockSkew, "n1"), on(StoreFull, "")),
	} {
		if got != want {
			t.Errorf("shown are %q; want %q", got, want)
		}
	}
}

func TestNoSymptomIsGraverThanItsCauseOrHidesIt(t *testing.T) {
	var follow func(chain []Code)
	follow = func(chain []Code) {
		cause := chain[len(chain)-1]
		for _, symptom := range symptoms[cause] {
			if slices.Contains(chain, symptom) {
				t.Fatalf("%v hide each other, so that none would be shown", chain)
			}
			if codes[symptom].severity.Compare(codes[cause].severity) < 0 {
				t.Errorf("%s hides the graver %s", cause, symptom)
			}
			follow(append(slices.Clone(chain), symptom))
		}
	}
	for cause := range symptoms {
		follow([]Code{cause})
	}
}

func TestWarningsOfOlderAndNewerNodes(t *testing.T) {
	var ws Warnings
	if err := json.Unmarshal([]byte(`[
		{"code": "gossip-filtered", "message": "a", "node": "n1"},
		{"code": "gossip-port", "message": "b", "node": "n1"},
		{"code": "plain-news", "message": "c"},
		{"code": "grave-news", "message": "d", "severity": "problem", "remedy": "Act.", "other": 1},
		{"code": "odd-news", "message": "e", "severity": "odd"}]`), &ws); err != nil {
		t.Fatal(err)
	}
	ws.Explain()
	got, err := json.Marshal(ws)
	want := `[{"code":"grave-news","message":"d","severity":"problem","remedy":"Act."},` +
		`{"code":"gossip-filtered","message":"a","node":"n1","severity":"warning","hidden_by":"gossip-port"},` +
		`{"code":"gossip-port","message":"b","node":"n1","severity":"warning","remedy":"` + codes[GossipPort].remedy + `"},` +
		`{"code":"plain-news","message":"c","severity":"warning"},` +
		`{"code":"odd-news","message":"e","severity":"odd"}]`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v\nwant %s", got, err, want)
	}
}

func TestEventsOfOlderAndNewerNodes(t *testing.T) {
	for text, want := range map[string]string{
		`{"kind": "node-down"}`:                                "node-down problem ",
		`{"kind": "dns-upstream-down"}`:                        "dns-upstream-down warning Check that server.",
		`{"kind": "dns-loop"}`:                                 "dns-loop warning ",
		`{"kind": "news"}`:                                     "news note ",
		`{"kind": "news", "severity": "good", "remedy": "No"}`: "news good No",
	} {
		var e Event
		err := json.Unmarshal([]byte(text), &e)
		e = e.Explained()
		if got := fmt.Sprintf("%s %s %s", e.Kind, e.Severity, e.Remedy); err != nil || got != want {
			t.Errorf("%s is %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestFaultsAreCopiedAndTravelByCode(t *testing.T) {
	var none Faults
	one := none.With(StorePort, errors.New("100% taken"))
	two := one.With(SlowDisk, errors.New("slow"))
	if fresh := two.Warnings().Since(one.Warnings()); len(fresh) != 1 || fresh[0].Code != SlowDisk {
		t.Errorf("new are %v", fresh)
	}
	if got := two.With(SlowDisk, nil).Warnings(); len(two) != 2 || len(got) != 1 || got[0].Message != "100% taken" {
		t.Errorf("%v are left of %v", got, two)
	}
	text, _ := json.Marshal(two)
	var back Faults
	err := json.Unmarshal(text, &back)
	if err != nil || string(text) != `{"slow-disk":"slow","store-port":"100% taken"}` || !maps.Equal(back, two) {
		t.Errorf("%s comes back as %v, %v", text, back, err)
	}
}
