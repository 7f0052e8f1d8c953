package scheduler

import (
	"cmp"
	"fmt"
	"slices"

	"drover/internal/config"
	"drover/internal/placement"
)

// Good is the last version of a service that has proved itself, with what placing it
// takes. The nodes keep its program.
type Good struct {
	Service   string           `json:"service"`
	Version   string           `json:"version"`
	Resources config.Resources `json:"resources,omitzero"`
	Ports     []uint16         `json:"ports,omitempty"`
	Data      bool             `json:"data,omitempty"`
	Exclusive bool             `json:"exclusive,omitempty"`
	// Former is the last good version of the program before this one.
	Former string `json:"former,omitempty"`
}

// GoodVersion is a service's last good version, or "" if it has none yet.
func (v View) GoodVersion(service string) string {
	return goodVersions(v.Schedule)[service]
}

func goodVersions(s Schedule) map[string]string {
	versions := map[string]string{}
	for _, g := range s.Good {
		versions[g.Service] = g.Version
	}
	return versions
}

// judgeVersions works out what the copies' conduct says of their versions and their nodes.
func (r *round) judgeVersions() {
	recovered := r.judgeCopies()
	running := r.running()
	r.findGood(running)
	r.findHalts(running)
	r.liftBars(running, recovered)
	r.raiseBars(running)
	r.findHalts(running)
}

// onTrial reports whether a copy has the wanted version, and that is yet to succeed a good one.
func (r *round) onTrial(k Key) bool {
	good := r.good[k.Service].Version
	return k.Version == r.services[k.Service].Version && good != "" && good != k.Version
}

// running lists, by service, the copies that are to run on nodes that are up.
func (r *round) running() map[string][]Assignment {
	copies := map[string][]Assignment{}
	for _, a := range r.next.Assignments {
		if a.Runs() && !r.down[a.ID] {
			copies[a.Service] = append(copies[a.Service], a)
		}
	}
	return copies
}

// findGood records the versions that have proved themselves.
func (r *round) findGood(running map[string][]Assignment) {
	r.next.Good = nil
	for _, s := range r.Services {
		if a, found := r.nextGood(s, running[s.Name]); found {
			g := Good{Service: s.Name, Version: a.Version, Resources: a.Resources, Ports: a.Ports, Data: s.Data, Exclusive: a.Fence != 0}
			if a.Version != s.Version {
				g.Data = r.home(s.Name, a.Index) >= 0
			}
			g.Former = r.good[s.Name].succeeding(g.Version)
			r.good[s.Name] = g
		}
		if g, known := r.good[s.Name]; known {
			r.next.Good = append(r.next.Good, g)
		}
	}
}

// nextGood finds a copy whose version is to become the good one.
func (r *round) nextGood(s config.Service, copies []Assignment) (Assignment, bool) {
	good := r.good[s.Name].Version
	if good == s.Version || len(copies) == 0 || !r.Quorum {
		return Assignment{}, false
	}
	works := func(a Assignment) bool { return a.Phase == placement.Ready && a.Failure == "" }
	// With nothing better to fall back on, what was serving will do.
	if i := slices.IndexFunc(copies, func(a Assignment) bool { return a.Version != s.Version && works(a) }); good == "" && i >= 0 {
		return copies[i], true
	}
	first, proven := copies[0], 0
	for _, a := range copies {
		if a.Version != first.Version || !works(a) {
			return Assignment{}, false
		}
		if c, _ := r.copyOf(a); a.Proof == placement.Proven && c.State == stateReady {
			proven++
		}
	}
	if first.Version == s.Version {
		return first, proven == len(copies) && r.canary(s) == 0
	}
	// The next version has come before the last replicas of this one had been ready for long.
	return first, first.Version != good && proven > 0
}

// canary is the number of copies at which a service's rollout holds, or 0.
func (r *round) canary(s config.Service) int {
	if !r.onTrial(Key{Service: s.Name, Version: s.Version}) {
		return 0
	}
	return placement.FromConfig(s).Canary
}

// describeRollout tells placement what a service can fall back on, and whether it must.
func (r *round) describeRollout(s config.Service, rules *placement.Service) {
	rules.Halted, rules.Canary = r.halts[s.Name] != "" || r.turn(s) != "", r.canary(s)
	// The rules for data and leases are the service's own, and must suit both versions.
	if g, known := r.good[s.Name]; known && g.Version != s.Version && g.Data == s.Data && g.Exclusive == s.Exclusive {
		rules.Good = &placement.Shape{Version: g.Version, Resources: g.Resources, Ports: g.Ports}
	}
}

// findHalts says, by service, why a new version gets no more replicas.
func (r *round) findHalts(running map[string][]Assignment) {
	r.halts = map[string]string{}
	for _, s := range r.Services {
		if r.onTrial(Key{Service: s.Name, Version: s.Version}) {
			r.halts[s.Name] = r.halt(s, running[s.Name])
		}
	}
}

// halt blames a failure on the version once a node can no longer be blamed for it.
func (r *round) halt(s config.Service, copies []Assignment) (reason string) {
	bad, failures := map[string]bool{}, 0
	for _, b := range r.next.Bars {
		if b.Service == s.Name && b.Version == s.Version {
			bad[b.Node], failures = true, failures+b.Count
			reason = r.member(b.Node).Name + ": " + b.Reason
		}
	}
	well := map[string]bool{}
	for _, a := range copies {
		switch {
		case a.Version != s.Version:
		case a.Failure != "" && r.keepsData(a):
			return a.sayFailure()
		case a.Failure == "" && a.Phase == placement.Ready && !bad[a.ID]:
			well[a.ID] = true
		}
	}
	untried := false
	for _, m := range r.Members {
		report := r.Reports[m.ID]
		switch unable := report.Unable[s.Name]; {
		case r.down[m.ID] || report.Drained || bad[m.ID] || !s.Where.Matches(m.Labels):
		case unable != "" && report.Config == r.Config:
			reason = cmp.Or(reason, m.Name+" cannot run it: "+unable)
		default:
			untried = true
		}
	}
	if len(well) == 0 && (failures >= 2 || !untried) || len(bad) >= max(2, len(well)) {
		return reason
	}
	return ""
}

func (r *round) keepsData(a Assignment) bool {
	return r.services[a.Service].Data && r.home(a.Service, a.Index) >= 0
}

func (a Assignment) sayFailure() string {
	return fmt.Sprintf("%s on %s: %s", a.replica(), a.Name, a.Failure)
}
