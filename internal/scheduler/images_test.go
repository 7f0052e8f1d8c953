package scheduler

import (
	"fmt"
	"testing"
	"time"

	"drover/internal/config"
	"drover/internal/placement"
)

func TestWhichImageIsChosen(t *testing.T) {
	type node struct {
		state, image string
		pulled       bool
	}
	stale, pulling := node{stateStarting, "stale", false}, node{state: stateStarting}
	for name, c := range map[string]struct {
		nodes []node
		want  string
	}{
		"a copy waits for a pull":       {[]node{stale, pulling}, ""},
		"a pull beats a copy":           {[]node{stale, {stateStarting, "new", true}, pulling}, "new"},
		"a copy does if no node pulls":  {[]node{{state: stateFailed}, stale}, "stale"},
		"what runs beats a later image": {[]node{{stateStarting, "new", true}, {stateReady, "old", false}}, "old"},
	} {
		r := &round{View: View{Reports: map[string]Report{}}}
		for i, n := range c.nodes {
			a := Assignment{Key: Key{"web", i, "v1"}, Host: Host{ID: fmt.Sprint(i)}, Phase: placement.Starting}
			report := Report{Copies: []Copy{{Key: a.Key, State: n.state}}}
			if n.image != "" {
				report.Images = []Pin{{Service: "web", Version: "v1", Image: config.Image{ID: n.image, Pulled: n.pulled}}}
			}
			r.next.Assignments, r.Reports[a.ID] = append(r.next.Assignments, a), report
		}
		r.pinImages()
		got := ""
		if image := ImageOf(r.next.Images, Key{"web", 7, "v1"}); image != nil {
			got = image.ID
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestImagesOfFormerGoodVersionsAreKeptAWhile(t *testing.T) {
	s := newSim(t, config.Service{Replicas: 1})
	s.Schedule.Images = []Pin{{Service: "web", Version: "v1"}, {Service: "removed", Version: "v1"}}
	for i := range keptPins + 2 {
		s.Schedule.Images = append(s.Schedule.Images, Pin{Service: "web", Version: fmt.Sprint("old", i), Good: true})
	}
	s.Schedule.Images = append(s.Schedule.Images, Pin{Service: "web", Version: "failed"})
	s.run(time.Second)
	if pins := s.Schedule.Images; len(pins) != keptPins+1 || pins[0].Version != "v1" || pins[1].Version != "old2" {
		t.Errorf("it keeps %+v", pins)
	}
}

func TestTheImageOfTheGoodVersionOutlastsIt(t *testing.T) {
	r := &round{services: map[string]config.Service{"web": {}}}
	r.next.Images = []Pin{{Service: "web", Version: "v1"}}
	for _, good := range []string{"v1", "v2"} {
		r.good = map[string]Good{"web": {Version: good}}
		r.pinImages()
	}
	if len(r.next.Images) != 1 {
		t.Error("a rollback would not find the image of v1")
	}
}
