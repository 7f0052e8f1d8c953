package agent

import (
	"strings"
	"testing"
	"time"

	"drover/internal/store/founding"
	"drover/internal/store/member"
	"drover/internal/store/wire"
)

// threeVoters is what n1 knows while it leads and all is well.
func threeVoters() (profiles []profile, inputs *wire.Inputs) {
	inputs = &wire.Inputs{}
	var entries []member.Entry
	for _, name := range []string{"n1", "n2", "n3"} {
		entries = append(entries, member.Entry{Instance: member.NewInstance(name, "x"), Name: name})
		inputs.Nodes = append(inputs.Nodes, wire.Node{ID: name, Name: name})
	}
	for _, e := range entries {
		profiles = append(profiles, profile{
			ID: e.Name, Name: e.Name, Instance: e.Instance, Keys: []string{"old"}, Serving: true, Term: 2, Entries: entries,
			Standing: founding.Standing{Cluster: founding.Cluster{ID: "c", Generation: 1, Token: "t"}},
		})
	}
	profiles[0].Leads, profiles[0].Healthy = true, instancesOf(entries)
	return profiles, inputs
}

func TestReport(t *testing.T) {
	for name, c := range map[string]struct {
		change         func([]profile) []profile
		skew           time.Duration
		summary, warns string
	}{
		"all is well":    {summary: "3 of 3 voters up, and survives 1 failure", skew: time.Second},
		"a clock is off": {skew: -3 * time.Hour, warns: "clock-skew n2 its clock is 3h0m0s behind that of n1"},
		"a voter is down": {
			change:  func(c []profile) []profile { c[0].Healthy = c[0].Healthy[:2]; return c[:2] },
			summary: "2 of 3 voters up, and survives no failure", warns: "missing: n3",
		},
		"a leader that hears nobody": {
			change:  func(c []profile) []profile { c[0].Healthy = c[0].Healthy[:1]; return c[:1] },
			summary: "no quorum", warns: "missing: n2, n3",
		},
		"a deposed leader does not count": {
			change:  func(c []profile) []profile { c[1].Leads, c[1].Term, c[1].Healthy = true, 3, c[0].Healthy[1:]; return c },
			summary: "2 of 3", warns: "missing: n1",
		},
		"two recoveries at once": {
			change: func(c []profile) []profile { c[2].Cluster.Token = "other"; return c }, warns: "store-split n3",
		},
		"a node lags in a rotation": {
			change: func(c []profile) []profile {
				c[0].Keys, c[1].Keys = []string{"old", "new"}, []string{"old", "new"}
				return c
			},
			warns: "(n3: uses old; n1, n2: uses old and accepts new); take no further step",
		},
	} {
		profiles, inputs := threeVoters()
		if c.change != nil {
			profiles = c.change(profiles)
		}
		s := survey{view: newView(profiles), inputs: inputs, shared: &shared{}, skews: map[string]time.Duration{"n2": c.skew}}
		report, warnings := s.report(), ""
		for _, w := range report.Warnings {
			warnings += w.Code.String() + " " + w.Node + " " + w.Message + "\n"
		}
		if !strings.Contains(report.Store.Summary, c.summary) || !strings.Contains(warnings, c.warns) || (c.warns == "") != (warnings == "") {
			t.Errorf("%s: %q, with the warnings:\n%s", name, report.Store.Summary, warnings)
		}
	}
}
