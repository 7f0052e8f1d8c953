package scheduler

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/phrase"
	"drover/internal/placement"
)

// Plan says in words what other services, and the members' new labels, would change.
func (s *Scheduler) Plan(v View, services []config.Service, labels map[string]config.Labels) (said []string) {
	before := s.look(v)
	v.Services, v.Members = services, slices.Clone(v.Members)
	for i, m := range v.Members {
		v.Members[i].Labels = labels[m.ID]
	}
	r := s.look(v)
	for i, n := range r.state.Nodes {
		r.state.Nodes[i].Unsteady = false
		for name := range n.Unable { // only the node itself can judge a new program
			if r.services[name].Version != before.services[name].Version {
				delete(n.Unable, name)
			}
		}
	}
	for i, service := range r.state.Services {
		r.state.Services[i].Halted = r.halts[service.Name] != "" && service.Version == before.services[service.Name].Version
	}
	for _, old := range before.Services {
		if _, kept := r.services[old.Name]; !kept {
			said = append(said, fmt.Sprintf("service %s: is removed; its replicas stop, and no data is deleted", old.Name))
		}
	}
	outcome := placement.Settle(r.state)
	for _, service := range services {
		say := func(format string, args ...any) {
			said = append(said, "service "+service.Name+": "+fmt.Sprintf(format, args...))
		}
		switch old, existed := before.services[service.Name]; {
		case !existed:
			say("is new")
		case r.canary(service) > 0 && (old.Version != service.Version || old.Canary != service.Canary):
			say("its new version waits at %s", sayCanary(service))
		case old.Version != service.Version:
			say("has a new version, which replaces one replica at a time%s", sayOrder(service, before.services, r.services))
		case !reflect.DeepEqual(old, service):
			say("its settings change")
		}
		for _, line := range sayOutcome(outcome, service.Name) {
			say("%s", line)
		}
	}
	return said
}

func sayOutcome(outcome placement.Decision, service string) (said []string) {
	for _, action := range []placement.Action{placement.Start, placement.Stop} {
		var copies []string
		for _, step := range outcome.Steps {
			if step.Service == service && step.Action == action {
				copies = append(copies, step.Name()+" on "+step.Node)
			}
		}
		if len(copies) > 0 {
			said = append(said, string(action)+"s "+strings.Join(copies, ", "))
		}
	}
	return append(said, sayUnmet(outcome, service)...)
}

// sayUnmet explains the replicas that would wait, and the rules that cannot be met.
func sayUnmet(outcome placement.Decision, service string) (said []string) {
	waiting := slices.DeleteFunc(slices.Clone(outcome.Waiting), func(w placement.Waiting) bool { return w.Service != service })
	for _, g := range phrase.Gather(waiting, func(w placement.Waiting) (string, string) {
		return Key{Service: service, Index: w.Index}.replica(), sayRefusals(w.Refusals)
	}) {
		said = append(said, fmt.Sprintf("%s would wait (%s)", g.List(), g.Text))
	}
	for _, note := range outcome.Notes {
		if note.Service == service && note.Kind != placement.Uneven {
			said = append(said, sayNote(note))
		}
	}
	return said
}

// WhatIf works out the loss of some nodes for each service.
func (s *Scheduler) WhatIf(v View, failed []string, quorum bool) []api.ServiceLoss {
	r, losses := s.look(v), []api.ServiceLoss{}
	state := r.state
	state.Nodes = slices.Clone(state.Nodes)
	for i, n := range state.Nodes {
		state.Nodes[i].Down, state.Nodes[i].Unsteady = n.Down || slices.Contains(failed, n.Name), false
	}
	outcome := placement.Settle(state)
	for _, service := range v.Services {
		now := r.describe(service)
		loss := api.ServiceLoss{Name: service.Name, Wanted: now.Wanted, Ready: now.Ready}
		if quorum || !service.Exclusive {
			loss.Left = countReady(now.Replicas, failed)
		}
		loss.Majority, loss.Recovers = loss.Left > now.Wanted/2, loss.Left
		if quorum {
			recovered := map[int]bool{}
			for _, replica := range outcome.Replicas {
				if replica.Service == service.Name && replica.Phase == placement.Ready && !replica.Lost {
					recovered[replica.Index] = true
				}
			}
			loss.Recovers, loss.Notes = len(recovered), sayUnmet(outcome, service.Name)
		}
		losses = append(losses, loss)
	}
	return losses
}
