package agent

import "testing"

func TestDamagedDataIsGivenUpOnlyIfTheOthersHaveAQuorum(t *testing.T) {
	for name, c := range map[string]struct {
		from, to int // the voters that n2 hears
		repairs  bool
	}{
		"both others are up":             {1, 3, true},
		"n3 is down, and n2 still leads": {1, 2, false},
		"n2 has not missed n1 yet":       {0, 2, false},
	} {
		a := isMember(t, t.TempDir())
		a.state.Load().Started = true // but there is no log
		profiles, _ := threeVoters()
		leader := profiles[1]
		leader.Leads, leader.Healthy = true, profiles[0].Healthy[c.from:c.to]
		a.peers.byID = map[string]*peer{"n2": {profile: leader, answers: true}}

		err := (&instanceKeeper{Agent: a}).step(t.Context())
		if repaired := a.state.Load().Instance != profiles[0].Instance; repaired != c.repairs || (err == nil) != c.repairs {
			t.Errorf("%s: it took a new seat: %t; the fault is %v", name, repaired, err)
		}
	}
}
