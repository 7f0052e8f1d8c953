package agent

import (
	"reflect"
	"strings"
	"testing"

	"drover/internal/store/wire"
)

func TestANodeThatIsShownDownIsNoSpareVote(t *testing.T) {
	report := func(heard int) wire.Report {
		profiles, inputs := threeVoters()
		profiles[0].Healthy = profiles[0].Healthy[:heard]
		return (&survey{view: newView(profiles), inputs: inputs, shared: &shared{}}).report()
	}
	whole := report(3)
	for name, c := range map[string]struct{ got, want wire.Report }{
		"before the store knows": {Discount(whole, []string{"n3"}), report(2)},
		"after it knows":         {Discount(report(2), []string{"n3"}), report(2)},
		"without a quorum":       {Discount(report(1), []string{"n3"}), report(1)},
		"a node with no vote":    {Discount(whole, []string{"n4"}), report(3)},
	} {
		if !reflect.DeepEqual(c.got, c.want) {
			t.Errorf("%s:\n got %+v\nwant %+v", name, c.got, c.want)
		}
	}
	if s := Discount(whole, []string{"n2", "n3"}).Store; !s.Quorum || s.Survives != 0 || !strings.Contains(s.Summary, "1 of 3 voters up, so its quorum is in doubt") {
		t.Errorf("with two nodes shown down: %+v", s)
	}
}
