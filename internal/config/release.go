package config

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Release is what a revision says of a service beyond its file and its count. Its JSON
// is part of the bundle's digest, so a new field must be left out while it is zero.
type Release struct {
	// Restart sets the version apart from those before the last `drover restart`.
	Restart int64 `json:"restart,omitempty"`
	// Held keeps a new version at its canary until it is promoted.
	Held bool `json:"held,omitempty"`
	// Earlier runs in place of what the file says, after `drover rollback --service`. Its
	// Files lack those that the file's own definition has too.
	Earlier *Definition `json:"earlier,omitempty"`
}

// Definition is a service as it is written, with the files that it names.
type Definition struct {
	Revision int64             `json:"revision"` // that it was taken from; 0 for the file's own
	Settings setting           `json:"settings"`
	Files    map[string][]byte `json:"files,omitempty"`
}

// Definition returns what a service was made from.
func (c *Config) Definition(service string) (d Definition, exists bool) {
	d, exists = c.definitions[service]
	return d, exists
}

// Digest identifies the settings, in whatever order they are written. It leaves the files out.
func (d Definition) Digest() string {
	data, _ := json.Marshal(d.Settings.sorted()) // plain data
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:6])
}

// Equal compares the settings and the files.
func (d Definition) Equal(other Definition) bool {
	return d.Digest() == other.Digest() && maps.EqualFunc(d.Files, other.Files, bytes.Equal)
}

// Uncounted is the definition without its number of replicas.
func (d Definition) Uncounted() Definition {
	d.Settings.Items = slices.DeleteFunc(slices.Clone(d.Settings.Items), func(s setting) bool { return s.Key == "replicas" })
	return d
}

// InPlaceOf returns what makes a revision's definition run in place of the file's own. It
// is nil if they are equal.
func (d Definition) InPlaceOf(written Definition, revision int64) *Definition {
	if d.Equal(written) {
		return nil
	}
	d.Revision, d.Files = revision, maps.Clone(d.Files)
	maps.DeleteFunc(d.Files, func(name string, content []byte) bool { return Files(written.Files).Agrees(Files{name: content}, name) })
	return &d
}

// sorted orders the keys of all maps but `ports`, whose first is ${PORT}.
func (s setting) sorted() setting {
	s.Items = slices.Clone(s.Items)
	for i, item := range s.Items {
		s.Items[i] = item.sorted()
	}
	if s.Kind == mapNode && s.Key != "ports" {
		slices.SortFunc(s.Items, func(a, b setting) int { return strings.Compare(a.Key, b.Key) })
	}
	return s
}

// WithRelease returns the bundle with another Release for one service.
func (b Bundle) WithRelease(service string, release Release) Bundle {
	releases := map[string]Release{}
	maps.Copy(releases, b.Releases)
	if releases[service] = release; release == (Release{}) {
		delete(releases, service)
	}
	b.Releases = releases
	return b
}

// Written is the bundle without what commands have added to its files.
func (b Bundle) Written() Bundle {
	b.Scale, b.Releases = nil, nil
	return b
}

func (b Bundle) releasesJSON() []byte {
	if len(b.Releases) == 0 {
		return nil
	}
	data, _ := json.Marshal(b.Releases) // plain data
	return data
}

// restartMark is no hex digit, and is safe in the name of a file or a container.
const restartMark = "r"

// SplitVersion takes a service's version apart, into its program's digest and its Release.Restart.
func SplitVersion(version string) (program string, restart int64) {
	program, suffix, _ := strings.Cut(version, restartMark)
	restart, _ = strconv.ParseInt(suffix, 10, 64) // 0 without one
	return program, restart
}

// released reads a service as its Release has it. The file's own definition is read in any
// case, so that it is checked and its files are known.
func (d *decoder) released(written value, read func(value) Service) Service {
	release := d.bundle.Releases[written.key]
	s := d.defined(written, 0, read)
	if release.Earlier != nil {
		s = d.earlier(written, *release.Earlier, read)
	}
	if release.Restart > 0 {
		s.Version = fmt.Sprint(s.Version, restartMark, release.Restart)
	}
	s.Held = release.Held
	return s
}

// defined reads a service, and notes its Definition.
func (d *decoder) defined(v value, revision int64, read func(value) Service) Service {
	d.serviceFiles = map[string][]byte{}
	s := read(v)
	if d.cfg.definitions == nil {
		d.cfg.definitions = map[string]Definition{}
	}
	d.cfg.definitions[v.key] = Definition{revision, settingOf(entry{node: v.node}), d.serviceFiles}
	d.serviceFiles = nil
	return s
}

// earlier reads a definition whose files hide the bundle's.
func (d *decoder) earlier(v value, earlier Definition, read func(value) Service) Service {
	files, readFile := d.bundle.Files, d.read
	defer func() { d.bundle.Files, d.read = files, readFile }()
	d.bundle.Files = maps.Clone(files)
	for name := range earlier.Files {
		delete(d.bundle.Files, name)
	}
	d.read = Files(earlier.Files).read
	v.node = earlier.Settings.entry().node
	return d.defined(v, earlier.Revision, read)
}
