package revisions

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/store/revision"
)

// Origin is the config that a node runs, and where it came from.
type Origin struct {
	Config  *config.Config
	Bundle  config.Bundle
	Digest  string   // of Bundle
	Secrets [][]byte // the one in use first

	own        ownFiles
	secretFile string
	state      State
	memory     Memory
	refusal    error // why the node's files were last refused
	lacks      error // why the Bundle is bare
	locked     bool  // the saved config is under another secret, and must not be overwritten
}

// State says how the config that runs stands to the cluster's.
type State struct {
	Seen    Digests      `json:"seen"`
	Cluster api.Revision `json:"cluster"` // the last revision that the node took; none before the first
	// Local says that the node runs something else on purpose.
	Local bool `json:"local,omitempty"`
	// Pending says that this was made without a quorum, and is to become a revision.
	Pending bool `json:"pending,omitempty"`
}

// Digests sum up a node's own files as it last read them. They are all that a
// State without a Memory knows of them.
type Digests struct {
	All  string `json:"all"`  // the config file and those that it names
	Main string `json:"main"` // the config file alone
}

// Memory is the part of a node's past that is kept sealed.
type Memory struct {
	Seen     revision.Seen     `json:"seen"`
	Position revision.Position `json:"position"` // of State.Cluster
	// Base is State.Cluster's content while the node runs a local config. Before the
	// first revision, it is the files that the node first ran.
	Base      *config.Bundle `json:"base,omitempty"`
	Conflicts []Conflict     `json:"conflicts,omitempty"`
	// FormerName is the cluster's name until its change has become a revision.
	FormerName string `json:"former_name,omitempty"`
}

// Conflict is a change made without a quorum that no revision could take.
type Conflict struct {
	Bundle   config.Bundle `json:"bundle"`
	Revision int64         `json:"revision"` // the one that it clashed with
	Files    []string      `json:"files"`    // those that it changed
	Reason   string        `json:"reason"`
}

// Head is the current revision, as the store or another node has it.
type Head struct {
	Revision api.Revision      `json:"revision"`
	Position revision.Position `json:"position"`
	Bundle   config.Bundle     `json:"bundle,omitzero"`
}

// FormerName is the name under whose keys the store's content may still be sealed.
func (o Origin) FormerName() string { return o.memory.FormerName }

// onTrial reports whether the node runs a local config that is not to be published.
func (o Origin) onTrial() bool { return o.state.Local && !o.state.Pending }

// current is what the node's own files are compared with.
func (o Origin) current() config.Bundle {
	if o.onTrial() && o.memory.Base != nil {
		return *o.memory.Base
	}
	return o.Bundle
}

// head is the last revision that the node took, if it has its content.
func (o Origin) head() (Head, bool) {
	head := Head{Revision: o.state.Cluster, Position: o.memory.Position, Bundle: o.Bundle}
	if o.memory.Base != nil {
		head.Bundle = *o.memory.Base
		return head, true
	}
	return head, o.state.Cluster.Number == 0 || o.Digest == o.state.Cluster.Digest
}

// parse checks a bundle as if it lay where this node's own config does.
func (o Origin) parse(bundle config.Bundle) (*config.Config, error) {
	return config.Parse(bundle, o.own.Base)
}

// admit refuses a config that the node cannot change to while it runs.
func (o Origin) admit(cfg *config.Config) error {
	const how = "on every node, bring its files up to date with `drover config --write %s`, edit them, and only then restart the nodes"
	switch {
	case cfg.Cluster != o.Config.Cluster:
		return fmt.Errorf("`cluster` changes only at a start: "+how, config.ShellWord(o.own.Base))
	case cfg.Ports != o.Config.Ports:
		return fmt.Errorf("`port` changes only at a start: "+how, config.ShellWord(o.own.Base))
	case cfg.SecretFile != o.Config.SecretFile:
		if secrets, _ := config.ReadSecrets(cfg.SecretFile); !sameSecrets(secrets, o.Secrets) { // unreadable differs too
			return fmt.Errorf("`secret_file` has changed, and %s does not hold the secret in use", cfg.SecretFile)
		}
	}
	return nil
}

// running is the origin with another bundle.
func (o Origin) running(bundle config.Bundle) (Origin, error) {
	digest := bundle.Digest()
	if digest == o.Digest && bundle.Bare == o.Bundle.Bare {
		o.Bundle = bundle
		return o, nil
	}
	cfg, err := o.parse(bundle)
	if err != nil {
		return o, err
	}
	if err := o.admit(cfg); err != nil {
		return o, err
	}
	if cfg.SecretFile != o.Config.SecretFile {
		o.secretFile = cfg.SecretFile
	}
	o.Config, o.Bundle, o.Digest, o.lacks = cfg, bundle, digest, nil
	return o, nil
}

// alone marks the origin as about to run a config that the cluster does not have.
func (o Origin) alone(pending bool) Origin {
	if head, known := o.head(); known && !o.Bundle.Bare {
		o.memory.Base = &head.Bundle
	}
	o.state.Local, o.state.Pending = true, pending
	return o
}

// along is the opposite of alone.
func (o Origin) along() Origin {
	o.state.Local, o.state.Pending, o.memory.Base = false, false, nil
	return o
}

// hearing is the origin once the node has taken a revision. A pending change is
// carried into it, or else set aside.
func (o Origin) hearing(head Head, now time.Time) (Origin, error) {
	bundle := head.Bundle
	switch {
	case o.state.Local && head.Revision.Is(o.state.Cluster):
		bundle = o.Bundle
	case o.state.Pending:
		carried, conflict := o.carry(head, now)
		if conflict != nil {
			o.memory.Conflicts = append(slices.Clip(o.memory.Conflicts), *conflict)
		} else {
			bundle = carried
		}
	}
	if o.state.Local && !bundle.SameContent(head.Bundle) {
		o.memory.Base = &head.Bundle
	} else {
		o, bundle = o.along(), head.Bundle
		o.memory.FormerName = ""
	}
	if o.locked || o.lacks != nil {
		o.locked, o.refusal = false, nil
	}
	files := head.Bundle.Unpack()
	if heard := o.state.Cluster.Number; head.Revision.Number > heard+1 {
		o.memory.Seen = o.memory.Seen.Overtaken(o.own.read(files), head.Bundle.Ledger, heard)
	}
	o.state.Cluster, o.memory.Position = head.Revision, head.Position
	o.memory.Conflicts = slices.DeleteFunc(slices.Clone(o.memory.Conflicts), func(c Conflict) bool { return c.settledBy(files) })
	return o.running(bundle)
}

// carry makes the pending change again, on a later revision.
func (o Origin) carry(head Head, now time.Time) (config.Bundle, *Conflict) {
	change := revision.Change{Number: o.state.Cluster.Number, Files: o.Bundle.Unpack()}
	if o.memory.Base != nil {
		change.Base = o.memory.Base.Unpack()
	}
	merged, clashing := change.Rebase(head.Bundle.Unpack(), head.Bundle.Ledger)
	err := errors.New("both changed " + o.own.describe(clashing))
	if len(clashing) == 0 {
		var d draft
		if d, err = o.draft(head.Bundle, merged, o.own.Pack); err == nil {
			d.sources = o.Bundle.Ledger.Provenances()
			return d.after(head, now), nil
		}
		err = fmt.Errorf("together they are not a valid config: %w", err)
	}
	changed := slices.DeleteFunc(change.Files.Names(nil), func(name string) bool { return change.Files.Agrees(change.Base, name) })
	return config.Bundle{}, &Conflict{Bundle: o.Bundle, Revision: head.Revision.Number, Files: changed, Reason: err.Error()}
}

func (c Conflict) settledBy(current config.Files) bool {
	own := c.Bundle.Unpack()
	return len(c.Files) > 0 && !slices.ContainsFunc(c.Files, func(name string) bool { return !own.Agrees(current, name) })
}

func sameSecrets(a, b [][]byte) bool { return slices.EqualFunc(a, b, bytes.Equal) }
