package scheduler

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/config"
)

func TestANodeThatCannotSetALimitIsTheLastResort(t *testing.T) {
	s := newSim(t, config.Service{})
	cannot := func(id string) {
		report := s.Reports[id]
		report.Unenforced = map[string]string{"web": "its nofile is 1024"}
		s.Reports[id] = report
	}
	cannot("n1")
	s.Services[0].Replicas = 4
	s.run(time.Minute)
	s.expect("0/2/2")
	var status api.Status
	s.schedulers[0].Describe(s.View, &status)
	if said := fmt.Sprint(status); !strings.Contains(said, "its nofile is 1024") {
		t.Errorf("status does not say why: %s", said)
	}

	s.Services[0].Replicas, s.Services[0].MaxPer = 5, map[string]int{config.NodeLabel: 2}
	s.run(time.Minute)
	s.expect("1/2/2")

	s.Services[0].Replicas, s.Services[0].MaxPer, s.Services[0].Version = 3, nil, "v2"
	cannot("n2")
	s.run(5 * time.Minute)
	s.expect("0/0/3")
	cannot("n3")
	s.run(5 * time.Minute)
	s.expect("1/1/1")
}
