package agent

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"drover/internal/disk"
	"drover/internal/store/founding"
	"drover/internal/store/lineage"
	"drover/internal/store/member"
)

const (
	stateFormat = 1
	stateFile   = "state.json"
	keptFolder  = "kept"
	keptRemoved = "removed"
	// keptCopies is how many copies are kept for each reason.
	keptCopies = 3
)

// state is this node's place in the store. Writing it is the one step that
// switches the node from one folder of etcd's data to another.
type state struct {
	Format int    `json:"format"`
	Node   string `json:"node"`
	founding.Standing
	Instance member.Instance `json:"seat,omitempty"`
	Founder  bool            `json:"founder,omitempty"` // the instance is the first of its generation
	Started  bool            `json:"started,omitempty"` // the instance has data
	Member   uint64          `json:"member,omitempty"`  // etcd's ID for an instance that joined
	Term     uint64          `json:"term,omitempty"`    // in which it joined
	Addr     netip.Addr      `json:"address,omitzero"`  // where the folder is at home
	Left     bool            `json:"left,omitempty"`    // it was a member of this generation before, and has kept that data

	Origin lineage.Origin `json:"origin,omitzero"` // of the generation

	unreadable error // why the file could not be read
}

func loadState(dir, node string) *state {
	s := state{Node: node}
	if err := disk.Load(filepath.Join(dir, stateFile), stateFormat, &s); err != nil {
		return &state{Node: node, unreadable: err}
	}
	if s.Node != node { // the folder has been given a new identity
		return &state{Node: node, Standing: founding.Standing{Cluster: s.Cluster}}
	}
	return &s
}

func (a *Agent) dataDir(instance member.Instance) string {
	return filepath.Join(a.dir, "etcd-"+strings.TrimPrefix(string(instance), instance.Node()+"."))
}

// save makes s the state, once it is on the disk.
func (a *Agent) save(s state) error {
	s.Format, s.unreadable = stateFormat, nil
	if err := disk.Save(filepath.Join(a.dir, stateFile), s); err != nil {
		return fmt.Errorf("cannot write to its disk: %w", err)
	}
	a.state.Store(&s)
	a.changed.notify()
	return nil
}

// freshState is that of a node with an empty instance in a cluster.
func (a *Agent) freshState(cluster founding.Cluster) state {
	self, s := a.inputs.Load().Self, a.state.Load()
	fresh := state{
		Node: self.ID, Addr: self.Addr, Instance: member.NewInstance(self.ID, random()[:8]),
		Standing: founding.Standing{Cluster: cluster, Round: s.Round},
	}
	// An earlier release passes on the generation without its origin.
	for _, c := range a.profiles() {
		if c.Cluster == cluster && c.Origin.Known() {
			fresh.Origin = c.Origin
		}
	}
	return fresh
}

// switchTo stops etcd, takes another instance, and keeps the data of earlier ones.
func (a *Agent) switchTo(s state, why string) error {
	a.stopEtcd()
	if err := a.save(s); err != nil {
		return err
	}
	entries, _ := os.ReadDir(a.dir) // what is missed now is moved next time
	for _, entry := range entries {
		if old := filepath.Join(a.dir, entry.Name()); strings.HasPrefix(entry.Name(), "etcd-") && old != a.dataDir(s.Instance) {
			if err := a.keep(why, func(path string) error { return os.Rename(old, path) }); err != nil {
				a.log.Warn("cannot move the store's former data aside", "error", err)
			}
		}
	}
	return nil
}

// keep has put make a copy in the kept folder, and drops the oldest of its kind.
func (a *Agent) keep(kind string, put func(path string) error) error {
	folder := filepath.Join(a.dir, keptFolder)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	name := stamp(time.Now()) + "-" + kind
	if err := put(filepath.Join(folder, name)); err != nil {
		return err
	}
	return prune(folder, "-"+kind, name, keptCopies)
}

const stampLayout = "20060102T150405.000Z"

func stamp(t time.Time) string { return t.UTC().Format(stampLayout) }

// stamped lists, oldest first, the names in a folder that are a stamp and this suffix.
func stamped(folder, suffix string) []string {
	entries, _ := os.ReadDir(folder) // none, if it is missing
	var names []string
	for _, entry := range entries {
		rest, ok := strings.CutSuffix(entry.Name(), suffix)
		if _, err := time.Parse(stampLayout, rest); ok && err == nil {
			names = append(names, entry.Name())
		}
	}
	slices.Sort(names)
	return names
}

// prune leaves keep copies. The one just made is among them, even if the clock
// has gone back.
func prune(folder, suffix, made string, keep int) (err error) {
	names := slices.DeleteFunc(stamped(folder, suffix), func(name string) bool { return name == made })
	for _, name := range names[:max(0, len(names)+1-keep)] {
		err = errors.Join(err, os.RemoveAll(filepath.Join(folder, name)))
	}
	return err
}

// removeLeftovers deletes what an earlier process was using or writing when it
// ended: sockets, staged snapshots, and the temporary files of disk.Replace.
func (a *Agent) removeLeftovers() {
	_ = os.RemoveAll(filepath.Join(a.dir, "run")) // what is missed now goes next time
	for _, folder := range []string{snapshotFolder, keptFolder} {
		entries, _ := os.ReadDir(filepath.Join(a.dir, folder))
		for _, entry := range entries {
			if unfinished, _ := filepath.Match(".*.db-*", entry.Name()); unfinished {
				_ = os.Remove(filepath.Join(a.dir, folder, entry.Name()))
			}
		}
	}
}
