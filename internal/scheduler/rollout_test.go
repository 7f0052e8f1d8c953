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

func eachKind(t *testing.T, test func(*farm)) {
	for name, service := range kinds {
		t.Run(name, func(t *testing.T) { test(newFarm(t, service)) })
	}
}

func TestAVersionThatDoesNotStayReadyHalts(t *testing.T) {
	for _, version := range []string{"exits 4", "exits 8", "exits 15", "exits 25", "exits 40", "sours 20", "hangs", "fails"} {
		t.Run(version, func(t *testing.T) {
			eachKind(t, func(f *farm) {
				if version == "exits 40" && f.Services[0].Replicas == 1 {
					return // it outlasts min_ready, and nothing follows it
				}
				want := f.status().Wanted
				f.apply(version)
				f.until("it halts", 3*time.Minute, f.halted)
				f.run(3 * time.Minute)
				if f.Services[0].Data { // a replica that has had the new version keeps it
					want = map[bool]int{false: 2, true: 0}[version == "exits 40"]
				}
				if s := f.status(); s.State != api.ServiceHalted || s.Good != "v1" || f.serving("v1") != want {
					f.fail("%d replicas of v1 serve, want %d", f.serving("v1"), want)
				}
				f.apply("v1")
				f.until("the rollback is done", 30*time.Second, f.done)
			})
		})
	}
}

func TestAServiceIsSteadyOnlyOnceItsVersionHasStayedReady(t *testing.T) {
	eachKind(t, func(f *farm) {
		began := f.now
		f.apply("v2")
		f.until("it is steady", time.Minute, func() bool { return f.status().State == api.ServiceSteady })
		if f.now.Sub(began) < 30*time.Second || f.serving("v1") > 0 {
			f.fail("it is steady after %s", f.now.Sub(began))
		}
		f.until("v2 is good", 35*time.Second, f.done)
	})
}

func TestAFailedCopyGetsNoTrafficUntilItHasRecovered(t *testing.T) {
	f := newFarm(t, kinds["plain"])
	f.fault = func(at site) string { return map[string]string{"v2": "exits 8"}[at.Version] }
	f.apply("v2")
	f.until("it halts", time.Minute, f.halted)
	f.until("the failed copy is up", time.Minute, func() bool { return f.serving("v2") == 1 })
	if ready := slices.DeleteFunc(f.Locations(), func(l api.Location) bool { return !l.Ready }); len(ready) != 3 {
		f.fail("the balancers have %+v", ready)
	}
	f.fault = nil
	f.until("the rollout is done", 5*time.Minute, f.done)
}

func TestReplicasComeBackInTheGoodVersion(t *testing.T) {
	for name, change := range map[string]func(*farm) int{
		"lost":    func(f *farm) int { f.power(0, false); return 3 },
		"scaled":  func(f *farm) int { f.Services[0].Replicas = 5; return 5 },
		"drained": func(f *farm) int { f.drain("n1", true); f.drain("n2", true); return 3 },
	} {
		for _, versions := range [][]string{{"exits 8"}, {"exits 8", "hangs"}, {"hangs", "exits 25"}} {
			t.Run(fmt.Sprint(name, versions), func(t *testing.T) {
				f := newFarm(t, kinds["plain"])
				for _, version := range versions {
					f.apply(version)
					f.until("it halts", 3*time.Minute, f.halted)
				}
				want := change(f)
				f.run(40 * time.Second)
				if f.serving("v1") != want || !f.halted() || name == "drained" && (!f.empty("n1") || !f.empty("n2")) {
					f.fail("%d replicas of v1 serve, want %d", f.serving("v1"), want)
				}
			})
		}
	}
}

func TestOneBadNodeDoesNotHaltARollout(t *testing.T) {
	for _, bad := range []string{"n1", "n3"} {
		for _, how := range []string{"fails", "exits 4", "hangs"} {
			t.Run(bad+" "+how, func(t *testing.T) {
				eachKind(t, func(f *farm) {
					if f.Services[0].Data {
						return
					}
					// Where each node has its one replica, the bad node's keeps the good version.
					want, kept := f.status().Wanted, 0
					if f.Services[0].Everywhere || f.Services[0].MaxPer != nil {
						kept = 1
					}
					f.spoils[bad] = how
					f.apply("v2")
					f.until("the others have v2", 4*time.Minute, func() bool {
						if f.halted() {
							f.fail("it halts")
						}
						return f.serving("v2") == want-kept && f.serving("v1") == kept
					})
					delete(f.spoils, bad)
					f.until("all have it", 10*time.Minute, f.done)
				})
			})
		}
	}
}

func TestAReplicaThatCanNoLongerStartMoves(t *testing.T) {
	for _, how := range []string{"fails", "exits 1", "hangs"} {
		t.Run(how, func(t *testing.T) {
			eachKind(t, func(f *farm) {
				s := f.Services[0]
				if s.Everywhere || s.MaxPer != nil {
					return
				}
				f.fault = func(at site) string { return map[string]string{"n1": how}[at.node] }
				f.run(90 * time.Second)
				if stays := !f.empty("n1"); stays != s.Data || !s.Data && f.serving("v1") != s.Replicas {
					f.fail("it stays on n1: %v", stays)
				}
			})
		})
	}
}

func TestReplicasThatAllFailAlikeStayWhereTheyAre(t *testing.T) {
	f := newFarm(t, kinds["plain"])
	f.fault, f.events = func(site) string { return "hangs" }, nil
	f.run(5 * time.Minute)
	f.fault = nil
	f.until("it recovers", 5*time.Second, f.done)
	if len(f.events) > 0 {
		f.fail("something was done")
	}
}

func TestADrainWaitsOrIsRefused(t *testing.T) {
	f := newFarm(t, kinds["data"])
	expect := func(node, reason string, passing bool) {
		t.Helper()
		if got := f.obstacles(node); len(got) != 1 || !strings.Contains(got[0].Reason, reason) || got[0].Passing != passing {
			f.fail("the obstacles on %s are %+v", node, got)
		}
	}
	if got := f.obstacles("n1"); len(got) > 0 {
		f.fail("a healthy service gives %+v", got)
	}
	f.drain("n1", true)
	f.drain("n2", true)
	f.run(time.Minute)
	if f.serving("v1") != 2 {
		f.fail("two drains at once leave %d", f.serving("v1"))
	}
	expect("n3", "no majority", false)
	f.drain("n1", false)
	f.drain("n2", false)
	f.run(time.Second)
	expect("n3", "no majority", true)
	f.Quorum = false
	expect("n3", "no quorum", false)
}

func TestOnlyForceTakesTheLastReadyReplica(t *testing.T) {
	services := map[string]config.Service{"one with data": {Replicas: 1, Workload: kinds["data"].Workload}}
	for name, service := range kinds {
		services[name] = service
	}
	for name, service := range services {
		t.Run(name, func(t *testing.T) {
			f := newFarm(t, service)
			for _, m := range f.Members {
				f.drain(m.ID, true)
			}
			f.run(time.Minute)
			if f.serving("v1") == 0 {
				f.fail("the service is down")
			}
			for id, report := range f.Reports {
				if refused := len(f.obstacles(id)) > 0; refused == f.empty(id) {
					f.fail("the drain of %s is refused: %v", id, refused)
				}
				report.Forced = true
				f.Reports[id] = report
			}
			f.until("all have stopped", time.Minute, func() bool { return len(f.started) == 0 })
		})
	}
}
