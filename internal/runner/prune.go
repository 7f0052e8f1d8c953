package runner

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"drover/internal/config"
	"drover/internal/runner/guard"
)

// removedLogsStay is how long after its last line a removed service's output can be read.
const removedLogsStay = 30 * time.Second

// Prune deletes what the services that have left the config left on this node, but never their data.
func (r *Runner) Prune(services []config.Service) (err error) {
	ended := map[string][]Key{}
	for _, key := range keysIn(filepath.Join(r.opts.DataDir, logsDir)) {
		ended[key.Service] = append(ended[key.Service], key)
	}
	for _, s := range services {
		delete(ended, s.Name)
	}
	for _, replica := range r.Replicas() {
		delete(ended, replica.Service)
	}
	recent := func(key Key) bool { return time.Since(lastWritten(logOf(r.opts.DataDir, key))).Abs() < removedLogsStay }
	for service, keys := range ended {
		if slices.ContainsFunc(keys, recent) {
			continue
		}
		err = errors.Join(err, r.releaseUser(service))
		for _, key := range keys {
			err = errors.Join(err, os.RemoveAll(logOf(r.opts.DataDir, key)))
		}
	}
	return err
}

// releaseUser frees a service's user ID, unless that owns data.
func (r *Runner) releaseUser(service string) error {
	folders, err := namesIn(filepath.Join(r.opts.DataDir, keptDir, service))
	if err != nil || len(folders) > 0 {
		return err
	}
	return guard.UsersIn(r.opts.DataDir).Release(service)
}

// lastWritten is the zero time for a log that cannot be read.
func lastWritten(dir string) (last time.Time) {
	files, _ := os.ReadDir(dir)
	for _, file := range files {
		if info, err := file.Info(); err == nil && info.ModTime().After(last) {
			last = info.ModTime()
		}
	}
	return last
}
