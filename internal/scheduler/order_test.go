package scheduler

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/config"
)

// A chain is a sim of three services, of which each follows those before it. A version's
// name is its number. It fails the test if a copy ever runs ahead of one that it follows.
type chain struct{ *sim }

func newChain(t *testing.T, version string) chain {
	c := chain{newSim(t, config.Service{})}
	c.Services = nil
	var leaders []string
	for i, name := range []string{"api", "manager", "agent"} {
		s := config.Service{Name: name, Everywhere: true, Follows: slices.Clone(leaders), ReplaceAfter: 10 * time.Second, ReadyTimeout: time.Minute, MinReady: 10 * time.Second}
		s.Versioned, s.Ports = name, []config.ServicePort{{Number: uint16(80 + i)}}
		c.Services, leaders = append(c.Services, s), append(leaders, name)
	}
	c.reports, c.writes = c.reportNumbers, c.checkOrder
	c.apply(version)
	c.settles()
	return c
}

func numberOf(version string) (n Number) {
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &n[0], &n[1], &n[2]) // what follows them is another flag
	return n
}

func (c chain) reportNumbers(id string) {
	c.report(id)
	report := c.Reports[id]
	report.Numbers = nil
	for _, s := range c.Services {
		for _, version := range []string{s.Version, "1.33.4", "1.34.3"} {
			report.Numbers = append(report.Numbers, Numbered{s.Name, version, numberOf(version)})
		}
	}
	c.Reports[id] = report
}

func (c chain) checkOrder(next Schedule) {
	for _, s := range c.Services {
		for _, a := range next.Assignments {
			for _, leader := range next.Assignments {
				if a.Service == s.Name && slices.Contains(s.Follows, leader.Service) && numberOf(leader.Version).Before(numberOf(a.Version)) {
					c.t.Fatalf("%v is beside %v:\n%s", a.Key, leader.Key, strings.Join(c.events, "\n"))
				}
			}
		}
	}
}

// apply lets the nodes report first, as a round waits for that.
func (c chain) apply(version string) {
	for i := range c.Services {
		c.Services[i].Version = version
	}
	for _, m := range c.Members {
		c.reportNumbers(m.ID)
	}
}

func (c chain) described() []api.Service {
	var status api.Status
	c.schedulers[0].Describe(c.View, &status)
	return status.Services
}

func (c chain) settles() {
	c.t.Helper()
	unsettled := func(s api.Service) bool { return s.State != api.ServiceSteady || s.Good != s.Version }
	for end := c.now.Add(3 * time.Minute); slices.ContainsFunc(c.described(), unsettled); c.run(5 * time.Second) {
		if c.now.After(end) {
			c.t.Fatalf("%+v:\n%s", c.described(), strings.Join(c.events, "\n"))
		}
	}
}

func TestFollowersNeverRunAhead(t *testing.T) {
	for turnAfter := time.Duration(0); turnAfter <= 70*time.Second; turnAfter += 7 * time.Second {
		for _, versions := range [][2]string{{"1.33.4", "1.34.3"}, {"1.34.3", "1.33.4"}} {
			c := newChain(t, versions[0])
			c.apply(versions[1])
			c.run(turnAfter)
			c.apply(versions[0])
			c.settles()
		}
	}
}

func TestAnUpgradeWaitsForAHaltOrADeadNode(t *testing.T) {
	c := newChain(t, "1.33.4")
	c.failsOn["1.34.3"] = true
	c.apply("1.34.3")
	c.run(time.Minute)
	if s := c.described(); s[0].State != api.ServiceHalted || s[2].State != api.ServiceChanging || !strings.HasSuffix(s[2].Reason, "that of api") {
		t.Errorf("during a halt: %+v", s)
	}

	c = newChain(t, "1.33.4")
	c.setUp(2, false)
	c.run(time.Minute)
	c.apply("1.34.3")
	c.run(2 * time.Minute)
	if s := c.described(); !strings.Contains(s[1].Reason, "api on n3, which is down") {
		t.Errorf("with a dead node: %+v", s)
	}
	c.setUp(2, true)
	c.settles()
}

func TestAChangeOfFlagsWaitsForNothing(t *testing.T) {
	c := newChain(t, "1.34.3")
	c.failsOn["1.34.3 bad"] = true
	c.Services[0].Version, c.Services[2].Version = "1.34.3 bad", "1.34.3 other"
	c.run(2 * time.Minute)
	if s := c.described(); s[2].Good != "1.34.3 other" {
		t.Errorf("%+v", s)
	}
}
