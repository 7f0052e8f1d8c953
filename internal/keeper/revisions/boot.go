package revisions

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"drover/internal/config"
	"drover/internal/disk"
	"drover/internal/store/revision"
	"drover/internal/store/seal"
)

// Place is where a node's config and data are.
type Place struct {
	Config  string // absolute
	DataDir string
	// Confined keeps the node from reading any file for the cluster but those in its
	// config's folder, and those that its own config file names.
	Confined bool
}

// Handoff is all that a keeper needs to go on where another one was.
type Handoff struct {
	Bundle     config.Bundle
	Secrets    [][]byte
	SecretFile string // empty: the one that Bundle names
	State      State
	Memory     *Memory
}

func (o Origin) handoff() Handoff {
	return Handoff{o.Bundle, o.Secrets, o.secretFile, o.state, &o.memory}
}

// Boot chooses the config to start on: what the node ran last, or else its own files.
// It asks no other node, and writes nothing.
func Boot(at Place, now time.Time) (Origin, error) {
	o, err := Last(at)
	if err != nil {
		return o, err
	}
	return o.withStartingEdits(now), nil
}

// Last is Boot without any edit that the node's files have had since it ran.
func Last(at Place) (Origin, error) {
	var cached cache
	if err := disk.Load(filepath.Join(at.DataDir, cacheFile), cacheFormat, &cached); errors.Is(err, disk.ErrNewer) {
		return Origin{}, err
	}
	secretFiles := []string{cached.SecretFile}
	if named, _, err := config.LoadBare(at.Config); err == nil { // the secret or the whole folder may have moved
		secretFiles = []string{named.SecretFile, cached.SecretFile}
	}
	locked := false
	for _, secretFile := range secretFiles {
		last, err := cached.open(secretFile)
		locked = locked || errors.Is(err, seal.ErrNoKey) && cached.Cluster.Number > 0
		if err != nil {
			continue
		}
		if o, err := Resume(at, last); err == nil {
			return o, nil
		}
	}
	o, err := blank(at)
	o.locked = locked
	return o, err
}

// blank is the origin of a node that has only its own files. If some are missing, it
// starts with no more than it needs to ask the cluster for them.
func blank(at Place) (o Origin, err error) {
	o.own = ownFilesAt(at)
	o.Config, o.Bundle, err = config.Load(at.Config, "")
	if err != nil && config.LacksFiles(at.Config) {
		o.lacks = err
		if o.Config, o.Bundle, err = config.LoadBare(at.Config); err != nil {
			err = o.lacks
		}
	}
	if err != nil {
		return Origin{}, err
	}
	o.Digest, o.secretFile = o.Bundle.Digest(), o.Config.SecretFile
	if o.Secrets, err = config.ReadSecrets(o.secretFile); err != nil {
		return Origin{}, err
	}
	return o.looking(), nil
}

// Resume is Boot for a keeper that takes over from another in an upgrade.
func Resume(at Place, from Handoff) (o Origin, err error) {
	o = Origin{Bundle: from.Bundle, Digest: from.Bundle.Digest(), Secrets: from.Secrets, own: ownFilesAt(at), state: from.State}
	if o.Config, err = o.parse(o.Bundle); err != nil {
		return o, err
	}
	o.secretFile = cmp.Or(from.SecretFile, o.Config.SecretFile)
	if from.Memory == nil {
		return o.recollecting(), nil
	}
	o.memory = *from.Memory
	return o.looking(), nil
}

// recollecting makes a Memory from a State that was saved without one.
func (o Origin) recollecting() Origin {
	o.memory.Position.Number = o.state.Cluster.Number
	if o.state.Cluster.Number == 0 {
		o = o.along()
	}
	last, written := o.state.Seen, o.Bundle.Written()
	files := written.Unpack()
	seen := revision.Seen{}.Look(o.own.read(files), files)
	// A certificate on the disk was served without a reload. If it is a renewal, it is an edit now.
	for name, file := range o.tlsFiles() {
		if !bytes.Equal(file.Watch().Bytes(), file.Data) {
			seen[name] = revision.Sighting{Digest: "unknown"}
		}
	}
	if last.All == written.Digest() {
		for name := range files {
			seen[name] = revision.Sighting{Digest: files.Digest(name)}
		}
	} else if main := config.Digest(last.Main); main != config.Absent && main != seen[config.MainFile].Digest {
		seen[config.MainFile] = revision.Sighting{Digest: main}
	}
	o.memory.Seen = seen
	return o.looking()
}

// withStartingEdits takes those edits of the node's files that cannot wait for the
// store: they are how the node reaches it, or there has been none yet.
func (o Origin) withStartingEdits(now time.Time) Origin {
	before := o.current()
	own := o.own.read(before.Unpack())
	if !o.memory.Seen.HasEdits(own) {
		return o
	}
	d, seen, err := o.edited(own, before)
	if err != nil || d.cfg == nil {
		return o // Start reports it
	}
	renamed := d.cfg.Cluster != o.Config.Cluster
	if o.state.Cluster.Number > 0 && !renamed && d.cfg.Ports == o.Config.Ports {
		return o
	}
	secrets, err := config.ReadSecrets(d.cfg.SecretFile)
	if err != nil {
		return o
	}
	next := o.alone(true)
	if renamed && o.state.Cluster.Number > 0 {
		next.memory.FormerName = cmp.Or(o.memory.FormerName, o.Config.Cluster)
	}
	next.Bundle = d.after(Head{Revision: o.state.Cluster, Bundle: before}, now)
	if next.Config, err = o.parse(next.Bundle); err != nil {
		return o
	}
	next.Digest, next.Secrets, next.secretFile, next.memory.Seen = next.Bundle.Digest(), secrets, d.cfg.SecretFile, seen
	return next.looking()
}

// CatchUp is the origin with the newest revision that ask finds. It is for a node that
// has not begun to serve. One that it cannot run is left for Run to report.
func (o Origin) CatchUp(ask func(revision.Position) (Head, bool), now time.Time) Origin {
	head, found := ask(o.memory.Position)
	if !found {
		return o
	}
	next, err := o.hearing(head, now)
	if err != nil {
		return o
	}
	return next.looking()
}

// errAlone is why a node that lacks files gives up.
func (o Origin) errAlone() error {
	return fmt.Errorf("no other node answers, so the missing files cannot be had from the cluster: %w", o.lacks)
}
