package scheduler

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/config"
)

// serves compares the versions that get traffic, each with its share, as in "v1:0 v2:10".
func (s *sim) serves(want string) {
	s.t.Helper()
	s.run(2 * time.Minute)
	var got []string
	for _, a := range s.Schedule.Assignments {
		got = append(got, fmt.Sprintf("%s:%d", a.Version, a.Canary))
	}
	if slices.Sort(got); strings.Join(got, " ") != want {
		s.t.Fatalf("it runs %v, want %s:\n%s", got, want, strings.Join(s.events, "\n"))
	}
}

func TestCanaryWaitsToBePromoted(t *testing.T) {
	const beside, inPlace = "v1:0 v1:0 v1:0 ", "v1:0 v1:0 "
	for name, c := range map[string]struct {
		service config.Service
		good    string
	}{
		"plain":     {config.Service{Replicas: 3}, beside},
		"one each":  {config.Service{Replicas: 3, MaxPer: map[string]int{"node": 1}}, inPlace},
		"data":      {config.Service{Replicas: 3, Workload: config.Workload{Program: config.Program{Data: true}}}, inPlace},
		"exclusive": {config.Service{Replicas: 3, Workload: config.Workload{Program: config.Program{Exclusive: true}}}, inPlace},
		"all":       {config.Service{Everywhere: true}, beside},
	} {
		t.Run(name, func(t *testing.T) {
			c.service.Canary = config.Canary{Share: 10, Replicas: 1}
			s := newSim(t, c.service)
			web := &s.Services[0]
			s.serves("v1:0 v1:0 v1:0")
			web.Version, web.Held = "v2", true
			s.serves(c.good + "v2:10")
			web.Canary.Share = 50
			s.serves(c.good + "v2:50")
			web.Version = "v3"
			s.serves(c.good + "v3:50")

			web.Version, web.Held = "v1", false
			s.run(time.Millisecond)
			if slices.ContainsFunc(s.Schedule.Assignments, func(a Assignment) bool { return a.Version == "v3" && a.Canary != 50 }) {
				t.Error("a canary that is dropped gets more traffic first")
			}
			s.serves("v1:0 v1:0 v1:0")

			web.Version, web.Held = "v4", true
			s.serves(c.good + "v4:50")
			web.Held = false
			s.serves("v4:0 v4:0 v4:0")
			web.Version = "v4r9"
			s.serves("v4r9:0 v4r9:0 v4r9:0")
			if good := s.Schedule.Good[0]; good.Version != "v4r9" || good.Former != "v1" {
				t.Errorf("the good version is %+v", good)
			}
		})
	}
}
