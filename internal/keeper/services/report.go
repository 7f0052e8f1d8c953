package services

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"drover/internal/config"
	"drover/internal/runner"
	"drover/internal/scheduler"
	"drover/internal/wakeup"
)

// probeEvery is how soon a program that has been installed is noticed.
const probeEvery = 10 * time.Second

// ability is what this node could run.
type ability struct {
	config     string // the digest for which unable holds
	capacity   config.Resources
	unable     map[string]string
	fallbacks  []Version // for which unableGood holds
	unableGood map[string]string
	unenforced map[string]string
	numbers    []scheduler.Numbered
}

// configOf is empty without services, so that such a cluster's revisions cause no reports.
func configOf(v scheduler.View) string {
	if len(v.Services) == 0 {
		return ""
	}
	return v.Config
}

func (s *Services) probe(ctx context.Context) error {
	v, _, err := s.setting(ctx)
	if err != nil {
		return err
	}
	s.mu.Lock()
	inForce := s.inForce
	s.mu.Unlock()
	found := ability{config: configOf(v), capacity: s.runner.Capacity(), fallbacks: fallbacks(v.Services, inForce)}
	found.unable = s.runner.Unable(ctx, v.Services)
	found.unenforced = s.runner.Unenforced(v.Services)
	found.unableGood = s.probeFallbacks(ctx, found.fallbacks)
	if inForce.Serial > 0 {
		if err := s.shelf.tidy(v.Services, inForce); err != nil {
			s.opts.Log.Warn("the services' earlier versions are not all on the disk", "error", err)
		}
	}
	if found.numbers, err = s.probeNumbers(ctx, v.Services); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !reflect.DeepEqual(s.ability, found) {
		s.ability = found
		wakeup.Raise(s.following)
	}
	return nil
}

// Report is what this node runs right now.
func (s *Services) Report() scheduler.Report {
	era := s.opts.Control.Standing().Era
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ownReport(era)
}

// ownReport lists every copy that may run. The caller holds mu.
func (s *Services) ownReport(era string) scheduler.Report {
	report := scheduler.Report{
		Format: scheduler.Format, Era: era, Seen: s.inForce.Serial, Drained: s.drained.Load(),
		Config: s.ability.config, Capacity: s.ability.capacity, Unable: s.ability.unable, Unenforced: s.ability.unenforced,
		Data: (*scheduler.Survey)(s.survey), Layout: byService,
		Forced: s.forced.Load(), UnableGood: s.ability.unableGood, Numbers: s.ability.numbers,
	}
	replicas, waiting := s.runner.Replicas(), slices.Clone(s.withheld)
	for _, w := range s.wanted {
		waiting = append(waiting, runner.Replica{Key: w.Key, State: runner.Waiting})
	}
	for _, w := range waiting {
		if !slices.ContainsFunc(replicas, func(r runner.Replica) bool { return r.Key == w.Key }) {
			replicas = append(replicas, w)
		}
	}
	for _, r := range replicas {
		if r.Image != nil && scheduler.ImageOf(report.Images, scheduler.Key(r.Key)) == nil {
			report.Images = append(report.Images, scheduler.Pin{Service: r.Service, Version: r.Version, Image: *r.Image})
		}
		report.Copies = append(report.Copies, scheduler.Copy{
			Key: scheduler.Key(r.Key), State: string(r.State), Reason: r.Reason, Warning: r.Warning, Since: r.Since.UTC(),
			Fence: r.Fence, Ports: r.Ports, PID: r.PID, Restarts: r.Restarts,
		})
	}
	return report
}

// report brings this node's record up to date.
func (s *Services) report(ctx context.Context) error {
	standing, own := s.opts.Control.Standing(), s.Report()
	own.Data = (*scheduler.Survey)(s.surveyData()) // no older than the config and the drain that it tells of
	stored, current := s.reports.All(s.opts.Control)[s.opts.Self], s.store.local()
	catchingUp := own.Seen == 0 && current.Serial > 0 && current.Era == own.Era
	if !standing.Quorum || !standing.Heard || catchingUp || own.Capacity == (config.Resources{}) {
		return nil
	}
	own = abridged(own)
	if bytes.Equal(encode(stored), encode(own)) {
		return nil
	}
	err := reports.Put(ctx, s.opts.Control, s.opts.Self, own, nil)
	time.Sleep(50 * time.Millisecond) // changes come in bursts, and the record must come back first
	return err
}

// abridged shortens the texts of a report that one record cannot hold. Status has
// them whole, as it asks the nodes.
func abridged(report scheduler.Report) scheduler.Report {
	if len(encode(report)) <= largestRecord {
		return report
	}
	shorten := func(text string) string { return fmt.Sprintf("%.30s", text) }
	report.Copies = slices.Clone(report.Copies)
	for i, c := range report.Copies {
		report.Copies[i].Reason, report.Copies[i].Warning = shorten(c.Reason), shorten(c.Warning)
	}
	for _, reasons := range []*map[string]string{&report.Unable, &report.UnableGood, &report.Unenforced} {
		*reasons = maps.Clone(*reasons)
		for service, reason := range *reasons {
			(*reasons)[service] = shorten(reason)
		}
	}
	return report
}
