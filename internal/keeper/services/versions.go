package services

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"drover/internal/config"
	"drover/internal/disk"
	"drover/internal/scheduler"
)

const (
	versionsDir    = "replica-versions"
	versionsFormat = 1
)

// Version names one version of a service.
type Version struct {
	Service string `json:"service"`
	Version string `json:"version"`
}

func (v Version) file() string { return v.Service + "." + v.Version + ".json" }

// A shelf keeps the programs that the config has replaced and the schedule still names,
// so that this node can start a service's last good version. Revisions would not do:
// they are pruned, and a restore takes them back.
type shelf struct {
	dir string

	mu        sync.Mutex
	workloads map[Version]*config.Workload
	saved     map[Version]bool
}

type shelved struct {
	Format   int             `json:"format"`
	Service  string          `json:"service"`
	Workload config.Workload `json:"workload"`
}

// openShelf skips a file that it cannot read: other nodes have that version too.
func openShelf(dataDir string) *shelf {
	s := &shelf{dir: filepath.Join(dataDir, versionsDir), workloads: map[Version]*config.Workload{}, saved: map[Version]bool{}}
	files, _ := os.ReadDir(s.dir) // none before the first rollout
	for _, file := range files {
		var record shelved
		if strings.HasSuffix(file.Name(), ".json") && disk.Load(filepath.Join(s.dir, file.Name()), versionsFormat, &record) == nil {
			v := Version{record.Service, record.Workload.Version}
			s.workloads[v], s.saved[v] = &record.Workload, true
		}
	}
	return s
}

func (s *shelf) get(v Version) *config.Workload {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.workloads[v]
}

func (s *shelf) put(service string, w *config.Workload) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.workloads[Version{service, w.Version}] = w
}

// stock takes the versions of a config, which the next may replace.
func (s *shelf) stock(services []config.Service) {
	for _, service := range services {
		s.put(service.Name, &service.Workload)
	}
}

// tidy saves the versions that only the schedule names, and drops those that neither it
// nor the config does. Only one goroutine calls it.
func (s *shelf) tidy(services []config.Service, schedule scheduler.Schedule) (err error) {
	named, configured := map[Version]bool{}, map[Version]bool{}
	for _, a := range schedule.Assignments {
		named[Version{a.Service, a.Version}] = true
	}
	for _, g := range schedule.Good {
		named[Version{g.Service, g.Version}] = true
	}
	for _, service := range services {
		configured[Version{service.Name, service.Version}] = true
	}
	s.mu.Lock()
	maps.DeleteFunc(s.workloads, func(v Version, _ *config.Workload) bool { return !named[v] && !configured[v] })
	kept := maps.Clone(s.workloads)
	s.mu.Unlock()
	for v := range s.saved {
		if kept[v] == nil || configured[v] {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.dir, v.file())))
			delete(s.saved, v)
		}
	}
	for v, w := range kept {
		if !configured[v] && !s.saved[v] {
			err = errors.Join(err, s.save(v, w))
		}
	}
	return err
}

func (s *shelf) save(v Version, w *config.Workload) error {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	if err := disk.Save(filepath.Join(s.dir, v.file()), shelved{versionsFormat, v.Service, *w}); err != nil {
		return err
	}
	s.saved[v] = true
	return nil
}

// Workload gives another node a version that it lacks.
func (s *Services) Workload(_ context.Context, v Version) (config.Workload, error) {
	if w := s.shelf.get(v); w != nil {
		return *w, nil
	}
	return config.Workload{}, fmt.Errorf("this node does not have version %s of %s", v.Version, v.Service)
}

// fallbacks lists the last good versions of the services that have a newer one.
func fallbacks(services []config.Service, schedule scheduler.Schedule) (versions []Version) {
	wanted := map[string]string{}
	for _, s := range services {
		wanted[s.Name] = s.Version
	}
	for _, g := range schedule.Good {
		if wanted[g.Service] != "" && wanted[g.Service] != g.Version {
			versions = append(versions, Version{g.Service, g.Version})
		}
	}
	return versions
}

// probeFallbacks fetches the good versions that this node lacks, and says by service
// why it could not run one.
func (s *Services) probeFallbacks(ctx context.Context, versions []Version) map[string]string {
	var services []config.Service
	lacking := map[string]string{}
	for _, v := range versions {
		w := s.shelf.get(v)
		if w == nil {
			w = s.opts.FetchWorkload(ctx, v)
		}
		if w == nil || w.Version != v.Version {
			lacking[v.Service] = "no node has given it the last good version"
			continue
		}
		s.shelf.put(v.Service, w)
		services = append(services, config.Service{Name: v.Service, Workload: *w})
	}
	unable := s.runner.Unable(ctx, services)
	maps.Copy(unable, lacking)
	return unable
}
