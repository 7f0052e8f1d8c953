package services

import (
	"testing"

	"drover/internal/config"
	"drover/internal/scheduler"
)

func TestTheShelfKeepsWhatTheScheduleNamesAcrossARestart(t *testing.T) {
	configured := func(version string) []config.Service {
		return []config.Service{{Name: "web.shop", Workload: config.Workload{Version: version, Program: config.Program{Image: version}}}}
	}
	dir := t.TempDir()
	for _, step := range []struct {
		wanted, good string
		kept         map[string]bool
	}{
		{"v2", "v1", map[string]bool{"v1": true}},
		{"v3", "v1", map[string]bool{"v1": true, "v2": false}},
		{"v3", "v3", map[string]bool{"v1": false}},
	} {
		s := openShelf(dir)
		if step.wanted == "v2" {
			s.stock(configured("v1"))
		} else {
			s.stock(configured("v2"))
		}
		s.stock(configured(step.wanted))
		schedule := scheduler.Schedule{Good: []scheduler.Good{{Service: "web.shop", Version: step.good}}}
		if err := s.tidy(configured(step.wanted), schedule); err != nil {
			t.Fatal(err)
		}
		for version, want := range step.kept {
			if w := openShelf(dir).get(Version{"web.shop", version}); (w != nil && w.Image == version) != want {
				t.Errorf("with %s wanted and %s good, %s is %+v", step.wanted, step.good, version, w)
			}
		}
	}
}
