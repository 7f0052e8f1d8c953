package revisions

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/store/revision"
	"drover/internal/store/wire"
)

// Rollback makes a revision with the content of an earlier one.
func (r *Revisions) Rollback(ctx context.Context, request api.RevisionRequest) (api.Applied, error) {
	head, err := r.opts.Store.Revision(ctx, 0)
	if err != nil {
		return api.Applied{}, err
	}
	services, err := r.opts.Host.Services(ctx)
	if err != nil {
		return api.Applied{}, err
	}
	number := request.Number
	if number == 0 {
		if number, err = r.beforeLastChange(ctx, head, services); err != nil {
			return api.Applied{}, err
		}
	}
	bundle, err := r.content(ctx, number)
	if err != nil {
		return api.Applied{}, err
	}
	how := intent{note: fmt.Sprint("rollback to ", number), base: &head.Number, force: request.Force}
	return r.revise(ctx, how, func(_ Head, before config.Bundle) (draft, error) {
		o := r.Origin()
		d, err := o.rollingBack(before, o.skipCanaries(o.keepRestarts(bundle, services), services))
		if request.Number == 0 && number < head.Number-1 {
			d.notes = append(d.notes, fmt.Sprintf("this goes back to revision %d, as revision %d only restarted or promoted a service", number, head.Number))
		}
		return d, err
	})
}

// beforeLastChange is the number of the revision before the current. It passes over those
// that only a promotion or a finished restart sets apart, as neither can be undone.
func (r *Revisions) beforeLastChange(ctx context.Context, head wire.Revision, services []api.Service) (int64, error) {
	current, _ := unpack(head.Content) // one that cannot be read differs from all
	for later := head; later.Number > 1; {
		if !strings.HasPrefix(later.Note, restartNote) && !strings.HasPrefix(later.Note, promoteNote) {
			return later.Number - 1, nil
		}
		earlier, err := r.opts.Store.Revision(ctx, later.Number-1)
		if err != nil {
			return 0, err
		}
		bundle, err := unpack(earlier.Content)
		if err != nil {
			return 0, err
		}
		bundle = r.Origin().keepRestarts(bundle, services)
		for name, release := range bundle.Releases {
			release.Held = release.Held && current.Releases[name].Held
			bundle = bundle.WithRelease(name, release)
		}
		if !bundle.SameContent(current) {
			return earlier.Number, nil
		}
		later = earlier
	}
	return 0, errors.New("there is no earlier revision")
}

// keepRestarts keeps a rollback from restarting a service only because it was restarted since.
func (o Origin) keepRestarts(earlier config.Bundle, services []api.Service) config.Bundle {
	cfg := o.parseOrEmpty(earlier)
	for _, now := range services {
		if s, exists := cfg.Service(now.Name); exists {
			release := earlier.Releases[s.Name]
			release.Restart = restartFor(s, now)
			earlier = earlier.WithRelease(s.Name, release)
		}
	}
	return earlier
}

// skipCanaries keeps a rollback from holding at its canary a version that has been good.
func (o Origin) skipCanaries(earlier config.Bundle, services []api.Service) config.Bundle {
	cfg := o.parseOrEmpty(earlier)
	for _, now := range services {
		if s, exists := cfg.Service(now.Name); exists && returnsToFormer(s, now) {
			release := earlier.Releases[s.Name]
			release.Held = false
			earlier = earlier.WithRelease(s.Name, release)
		}
	}
	return earlier
}

// returnsToFormer reports whether an earlier service brings back the program that was good before the good one.
func returnsToFormer(earlier config.Service, now api.Service) bool {
	return sameProgram(earlier.Version, now.Former) && !sameProgram(earlier.Version, now.Version)
}

// restartFor is the Release.Restart with which an earlier service leaves running what has its program.
func restartFor(earlier config.Service, now api.Service) int64 {
	version := earlier.Version
	if sameProgram(version, now.Good) {
		version = now.Good
	} else if sameProgram(version, now.Version) {
		version = now.Version
	}
	_, restart := config.SplitVersion(version)
	return restart
}

// rollingBack keeps the certificates that were renewed since an earlier config, as the old
// ones may have expired. If nothing else differs, though, it is they that are meant.
func (o Origin) rollingBack(before, earlier config.Bundle) (d draft, err error) {
	files, renewed := revision.Rollback(earlier.Unpack(), before.Unpack(), before.Ledger)
	d = draft{bundle: earlier, sources: map[string]config.Provenance{}}
	kept := files.Bundle()
	kept.Name, kept.Scale, kept.Releases = earlier.Name, earlier.Scale, earlier.Releases
	if len(renewed) > 0 && !kept.SameContent(before) {
		if cfg, err := o.parse(kept); err == nil {
			d.cfg, d.bundle = cfg, kept
			d.notes = []string{"the renewed " + o.own.describe(renewed) + " stays; to take it back too, roll back to the same number again"}
			return d, nil
		}
	}
	d.cfg, err = o.parse(earlier)
	return d, err
}

// RollbackService makes a revision with the same files, in which one service is as it was.
func (r *Revisions) RollbackService(ctx context.Context, request api.ServiceRollbackRequest) (api.Applied, error) {
	name := request.Service
	how := intent{note: "rollback of " + name, force: request.Force}
	return r.revise(ctx, how, func(head Head, before config.Bundle) (draft, error) {
		now, err := r.service(ctx, name)
		if err != nil {
			return draft{}, err
		}
		var to pastService
		release := before.Releases[name]
		onTrial := now.Version != now.Good && (release.Held || now.State == api.ServiceHalted)
		switch {
		case request.Number > 0:
			to, err = r.serviceAt(ctx, name, request.Number)
		case release.Earlier != nil && !onTrial: // a repeated command goes no further, and does not turn round
			return draft{notes: []string{api.DescribeRollback(name, release.Earlier.Revision)}}, nil
		case head.Revision.Note == how.note && !onTrial:
			return draft{}, nil
		default:
			to, err = r.lastGood(ctx, head.Revision.Number, before, now)
		}
		if err != nil {
			return draft{}, err
		}
		to.Held = to.Held && !returnsToFormer(to.Service, now)
		restart := restartFor(to.Service, now)
		if request.Number > 0 && to.Image != "" { // a restart since may have taken another image
			_, restart = config.SplitVersion(to.Version)
		}
		return r.Origin().rollingBackService(before, to, restart)
	})
}

// pastService is a service as a revision had it.
type pastService struct {
	config.Service
	definition config.Definition
	revision   int64
}

var errNoService = errors.New("has no such service")

func (r *Revisions) serviceAt(ctx context.Context, name string, number int64) (pastService, error) {
	bundle, err := r.content(ctx, number)
	if err != nil {
		return pastService{}, err
	}
	cfg, err := r.Origin().parse(bundle)
	if err != nil {
		return pastService{}, err
	}
	s, exists := cfg.Service(name)
	if !exists {
		return pastService{}, fmt.Errorf("revision %d %w as %s", number, errNoService, name)
	}
	definition, _ := cfg.Definition(name)
	return pastService{s, definition, number}, nil
}

// lastGood finds the newest revision that has a service's last good version. If that is the
// one that runs, it finds the last good one before the service's last change.
func (r *Revisions) lastGood(ctx context.Context, head int64, current config.Bundle, now api.Service) (pastService, error) {
	running, _ := r.Origin().parseOrEmpty(current).Definition(now.Name)
	suits := func(past pastService) bool {
		if now.Good != "" && now.Good != now.Version {
			return sameProgram(past.Version, now.Good)
		}
		wasGood := now.Former == "" || sameProgram(past.Version, now.Former) || sameProgram(past.Version, now.Good)
		return wasGood && !past.definition.Uncounted().Equal(running.Uncounted())
	}
	kept, err := r.opts.Store.Revisions(ctx)
	if err != nil {
		return pastService{}, err
	}
	for number := head - 1; len(kept) > 0 && number >= kept[0].Number; number-- {
		past, err := r.serviceAt(ctx, now.Name, number)
		switch {
		case errors.Is(err, errNoService):
		case err != nil:
			return past, err
		case suits(past):
			past.Held = false
			return past, nil
		}
	}
	return pastService{}, fmt.Errorf("no revision that is kept has an earlier good version of %s; `drover config --history` lists them", now.Name)
}

func (o Origin) rollingBackService(before config.Bundle, to pastService, restart int64) (draft, error) {
	written, _ := o.parseOrEmpty(before.Written()).Definition(to.Name)
	release := config.Release{Restart: restart, Held: to.Held, Earlier: to.definition.InPlaceOf(written, to.revision)}
	next := before.WithRelease(to.Name, release)
	if to.Everywhere { // which has no count
		next.Scale = maps.Clone(next.Scale)
		delete(next.Scale, to.Name)
	}
	d, err := o.redraft(before, next)
	if err != nil {
		return d, fmt.Errorf("nothing was changed: %s as revision %d had it does not fit the rest of the config: %w", to.Name, to.revision, err)
	}
	if release.Earlier != nil {
		d.notes = []string{api.DescribeRollback(to.Name, release.Earlier.Revision)}
	}
	return d, nil
}
