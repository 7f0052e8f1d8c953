package runner

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"drover/internal/disk"
	"drover/internal/runner/guard"
)

// The runner's folders under the data folder.
const (
	replicasDir = "replicas"     // KEY: goes with the replica
	logsDir     = "replica-logs" // KEY: stays a while
	keptDir     = "replica-data" // SERVICE/INDEX: never deleted
)

func (k Key) folder() string { return fmt.Sprintf("%s.%d.%s", k.Service, k.Index, k.Version) }

func parseKey(folder string) (key Key, ok bool) {
	parts := strings.Split(folder, ".") // a service's name may have dots
	if len(parts) < 3 || parts[0] == "" || strings.Contains(folder, "/") {
		return key, false
	}
	last := len(parts) - 1
	index, err := strconv.Atoi(parts[last-1])
	key = Key{strings.Join(parts[:last-1], "."), index, parts[last]}
	return key, err == nil && key.folder() == folder
}

func keysIn(dir string) (keys []Key) {
	entries, _ := os.ReadDir(dir) // none before the first replica
	for _, entry := range entries {
		if key, ok := parseKey(entry.Name()); ok && entry.IsDir() {
			keys = append(keys, key)
		}
	}
	return keys
}

func (r *Runner) folders(key Key, keepsData bool) guard.Folders {
	root := r.opts.DataDir
	f := guard.Folders{Base: filepath.Dir(r.opts.Config), Root: root, Own: filepath.Join(root, r.opts.slotsDir(), key.folder()), Logs: logOf(r.opts.DataDir, key)}
	if r.opts.Jobs {
		f.Logs = filepath.Join(root, jobLogsDir, key.folder())
	}
	f.Data = filepath.Join(f.Own, "data")
	if keepsData {
		f.Data = filepath.Join(root, keptDir, key.Service, strconv.Itoa(key.Index))
	}
	return f
}

func logOf(dataDir string, key Key) string { return filepath.Join(dataDir, logsDir, key.folder()) }

const (
	recordFile   = "replica.json"
	recordFormat = 1
)

// record is what the next keeper needs to know of a replica.
type record struct {
	Format  int               `json:"format"`
	Replica Wanted            `json:"replica"`
	Wanted  bool              `json:"wanted"`
	Ports   map[string]uint16 `json:"ports,omitempty"`
}

func readRecord(dir string) (rec record, err error) {
	err = disk.Load(filepath.Join(dir, recordFile), recordFormat, &rec)
	return rec, err
}

func (rec record) write(dir string) error {
	rec.Format = recordFormat
	return disk.Save(filepath.Join(dir, recordFile), rec)
}

// keptLogs is for how many of a service's ended replicas a node keeps the logs.
const keptLogs = 5

func (r *Runner) pruneLogs(service string) {
	type log struct {
		dir     string
		written time.Time
	}
	var ended []log
	for _, key := range keysIn(filepath.Join(r.opts.DataDir, logsDir)) {
		r.mu.Lock()
		present := r.slots[key] != nil
		r.mu.Unlock()
		if key.Service != service || present {
			continue
		}
		dir := logOf(r.opts.DataDir, key)
		ended = append(ended, log{dir, lastWritten(dir)})
	}
	slices.SortFunc(ended, func(a, b log) int { return b.written.Compare(a.written) })
	for _, l := range ended[min(keptLogs, len(ended)):] {
		os.RemoveAll(l.dir)
	}
}
