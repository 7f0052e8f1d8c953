package audit

import (
	"fmt"
	"strings"
	"testing"
)

// nodes are in the zone of their first letter; x is in none.
func nodes(names string) map[string]map[string]string {
	nodes := map[string]map[string]string{}
	for _, name := range strings.Fields(names) {
		nodes[name] = nil
		if name[0] != 'x' {
			nodes[name] = map[string]string{"topology.kubernetes.io/zone": name[:1]}
		}
	}
	return nodes
}

func TestRisks(t *testing.T) {
	const six = "a1 a2 b1 b2 c1 c2"
	for _, c := range []struct {
		nodes, ready, unready string
		options               Options
		want, note            string
	}{
		{nodes: six, ready: "a1 b1 c1"},
		{nodes: six, ready: "a1 b1"},
		{nodes: six, ready: "a1 a1 b1 c1"}, // half is no majority
		{nodes: six, ready: "a1", want: "all a1, all a"},
		{nodes: six, ready: "a1", options: Options{MinReplicas: 2}},
		{nodes: six, ready: "a1 a2", want: "all a"},
		{nodes: six, ready: "a1 a1 b1", want: "majority a1, majority a"},
		{nodes: six, ready: "a1 a2", unready: "b1 c1", want: "all a"},
		{nodes: six, unready: "a1 a2 b1", want: "majority a", note: "no ready pod"},
		{nodes: "a1 a2", ready: "a1 a2", note: "all nodes have the same"},
		{nodes: "a1 a2", ready: "a1 a2", options: Options{ZoneLabels: []string{"topology.kubernetes.io/zone"}}, want: "all a"},
		{nodes: "a1 b1 x1 x2", ready: "x1 x2", note: "missing on 2 of 4 nodes"},
		{nodes: "x1 x2", ready: "x1 x1", want: "all x1", note: "no node has a zone label"},
	} {
		placed := Placed{Kind: "Deployment", Name: "web", Ready: strings.Fields(c.ready), Unready: strings.Fields(c.unready)}
		placed.Replicas = len(placed.Ready) + len(placed.Unready)
		report, err := Assess(Inventory{nodes(c.nodes), []Placed{placed, {Name: "scaled-to-zero"}}}, c.options)
		var risks []string
		for _, w := range report.Workloads {
			for _, risk := range w.Risks {
				risks = append(risks, fmt.Sprint(risk.Loses, " ", risk.Name))
			}
		}
		notes := strings.Join(report.Notes, "\n")
		if err != nil || strings.Join(risks, ", ") != c.want || !strings.Contains(notes, c.note) || c.note == "" && notes != "" ||
			report.Fails(Majority) != (c.want != "") || report.Fails(All) != strings.Contains(c.want, "all") {
			t.Errorf("%+v: got %+v, %v", c, report, err)
		}
	}
}
