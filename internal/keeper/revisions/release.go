package revisions

import (
	"context"
	"fmt"
	"strings"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/phrase"
)

// How the history names these revisions, before the service.
const restartNote, promoteNote = "restart ", "promote "

// Restart makes a revision in which a service has a new version of the same program.
func (r *Revisions) Restart(ctx context.Context, request api.ReleaseRequest) (api.Applied, error) {
	how := intent{note: restartNote + request.Service, base: request.Base}
	return r.release(ctx, how, request.Service, func(head Head, release config.Release, now api.Service) (config.Release, error) {
		release.Held = release.Held && !sameProgram(now.Version, now.Good)
		if release.Held && now.Good != "" && now.State != api.ServiceHalted {
			return release, fmt.Errorf("%s has a canary; first `drover promote %[1]s`, or drop it with `drover rollback --service %[1]s`", now.Name)
		}
		release.Restart = max(release.Restart, head.Revision.Number) + 1 // new also after a restart that was rolled back
		return release, nil
	})
}

// Promote makes a revision in which a service's version goes on from its canary.
func (r *Revisions) Promote(ctx context.Context, request api.ReleaseRequest) (api.Applied, error) {
	how := intent{note: promoteNote + request.Service, base: request.Base}
	return r.release(ctx, how, request.Service, func(_ Head, release config.Release, now api.Service) (config.Release, error) {
		switch {
		case release.Earlier != nil && !release.Held:
			return release, fmt.Errorf("there is no canary to promote: %s", api.DescribeRollback(now.Name, release.Earlier.Revision))
		case now.CanaryShare == 0:
			return release, fmt.Errorf("%s has no `canary`, so its new versions roll out by themselves", now.Name)
		case release.Held && now.State == api.ServiceHalted:
			return release, fmt.Errorf("the canary of %s has failed (%s); `drover rollback --service %[1]s` drops it", now.Name, now.Reason)
		}
		release.Held = false
		return release, nil
	})
}

// release makes a revision that differs from the current one in one service's Release.
func (r *Revisions) release(ctx context.Context, how intent, service string, next func(Head, config.Release, api.Service) (config.Release, error)) (api.Applied, error) {
	return r.revise(ctx, how, func(head Head, before config.Bundle) (draft, error) {
		now, err := r.service(ctx, service)
		if err != nil {
			return draft{}, err
		}
		release, err := next(head, before.Releases[service], now)
		if err != nil {
			return draft{}, err
		}
		return r.Origin().redraft(before, before.WithRelease(service, release))
	})
}

// redraft checks a bundle that has the same files as the one before it.
func (o Origin) redraft(before, next config.Bundle) (d draft, err error) {
	d = draft{bundle: next, sources: before.Ledger.Provenances()}
	d.cfg, err = o.parse(next)
	return d, err
}

// service says how a service of the config is doing.
func (r *Revisions) service(ctx context.Context, name string) (api.Service, error) {
	all, err := r.opts.Host.Services(ctx)
	if err != nil {
		return api.Service{}, err
	}
	for _, s := range all {
		if s.Name == name && s.Version != "" {
			return s, nil
		}
	}
	names := phrase.Each(r.Origin().Config.Services, func(s config.Service) string { return s.Name })
	if len(names) == 0 {
		return api.Service{}, fmt.Errorf("no service is named %q; the config has none", name)
	}
	return api.Service{}, fmt.Errorf("no service is named %q; there are %s", name, strings.Join(phrase.AtMost(10, names), ", "))
}

func sameProgram(version, other string) bool {
	program, _ := config.SplitVersion(version)
	others, _ := config.SplitVersion(other)
	return program == others
}

// keepReleases carries each Release over to a draft of new files. A service stays rolled back
// until the files change it, or it is among those to retry. A new program is held at its canary.
func (o Origin) keepReleases(before config.Bundle, d draft, retry []string) (draft, error) {
	again := map[string]bool{}
	for _, name := range retry {
		if _, exists := d.cfg.Service(name); !exists {
			return d, fmt.Errorf("--retry: the config has no service named %q", name)
		}
		again[name] = true
	}
	if len(before.Releases) == 0 && !d.cfg.HasCanary() {
		return d, nil
	}
	ran, wrote := o.parseOrEmpty(before), o.parseOrEmpty(before.Written())
	for _, s := range d.cfg.Services {
		release := before.Releases[s.Name]
		was, _ := wrote.Definition(s.Name)
		is, _ := d.cfg.Definition(s.Name)
		if release.Earlier != nil && was.Equal(is) && !again[s.Name] {
			d.bundle = d.bundle.WithRelease(s.Name, release)
			d.notes = append(d.notes, api.DescribeRollback(s.Name, release.Earlier.Revision))
			continue
		}
		if release.Earlier != nil {
			d.notes = append(d.notes, fmt.Sprintf("service %s: follows the file again, which ends its rollback to revision %d", s.Name, release.Earlier.Revision))
		}
		old, existed := ran.Service(s.Name)
		held := s.Canary.Share > 0 && existed && (release.Held || !sameProgram(old.Version, s.Version))
		d.bundle = d.bundle.WithRelease(s.Name, config.Release{Restart: release.Restart, Held: held})
	}
	return d, nil
}

// parseOrEmpty is for a config that is only compared with. One that cannot be read has no services.
func (o Origin) parseOrEmpty(bundle config.Bundle) *config.Config {
	cfg, err := o.parse(bundle)
	if err != nil {
		return &config.Config{}
	}
	return cfg
}
