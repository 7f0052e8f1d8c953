// Package override keeps what operators have said of backends: drains and weights.
// Every node has all of it on its disk, and nodes exchange it in pairs. It needs
// no quorum, and a node that was away catches up.
package override

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/renameio/v2"

	"drover/internal/api"
)

const (
	fileName = "backends.json"
	// format rises only when a change cannot be made by adding fields.
	format = 1
)

// Ledger is all overrides, on disk and between nodes.
type Ledger struct {
	Format    int            `json:"format"`
	Overrides []api.Override `json:"overrides"`
}

// Peer is another node that is alive.
type Peer struct {
	ID, Name string
	// Exchange calls the peer's Book.Exchange.
	Exchange func(context.Context, Ledger) (Ledger, error)
}

// Options are the surroundings of a Book.
type Options struct {
	Dir       string
	Inherited []api.Override // from the keeper before an upgrade
	Peers     func() []Peer
	// Apply puts overrides into effect on this node. Calls do not overlap.
	Apply func(context.Context, []api.Override) error
}

// Book is one node's copy of the overrides.
type Book struct {
	opts     Options
	readOnly bool // the file is a newer drover's

	changing sync.Mutex
	list     atomic.Pointer[[]api.Override]
	trouble  atomic.Pointer[error] // with the file
}

// Open reads the book and applies it. Without a readable file it starts empty, to
// be filled by the other nodes, and Warnings says so.
func Open(opts Options) *Book {
	b := &Book{opts: opts}
	stored, err := b.read()
	if err != nil {
		b.trouble.Store(&err)
	}
	list := merge(stored, opts.Inherited)
	b.list.Store(&list)
	_ = opts.Apply(context.Background(), list) // no worker has been configured yet that could fail
	return b
}

func (b *Book) path() string { return filepath.Join(b.opts.Dir, fileName) }

func (b *Book) read() ([]api.Override, error) {
	data, err := os.ReadFile(b.path())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var l Ledger
	if err == nil {
		err = json.Unmarshal(data, &l)
	}
	if b.readOnly = l.Format > format; b.readOnly {
		err = fmt.Errorf("it has format %d, from a newer drover", l.Format)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s, so this node knows only the drains that others tell it: %w", b.path(), err)
	}
	return l.Overrides, nil
}

func (b *Book) write(list []api.Override) {
	if b.readOnly {
		return
	}
	data, err := json.Marshal(Ledger{format, list})
	if err == nil {
		err = renameio.WriteFile(b.path(), append(data, '\n'), 0o600, renameio.WithTempDir(b.opts.Dir))
	}
	if err == nil {
		b.trouble.Store(nil)
		return
	}
	err = fmt.Errorf("drains are in effect, but this node would forget them at a restart: %w", err)
	b.trouble.Store(&err)
}

// List returns the overrides, which the caller must not change.
func (b *Book) List() []api.Override { return *b.list.Load() }

// Warnings says what is wrong with the file.
func (b *Book) Warnings() []api.Warning {
	if err := b.trouble.Load(); err != nil {
		return []api.Warning{{Code: "drains-not-stored", Message: (*err).Error()}}
	}
	return nil
}

// Set records overrides, giving them their version, and has every node that it can
// reach put them into effect. It names the nodes that it could not.
func (b *Book) Set(ctx context.Context, overrides []api.Override) (behind []string, err error) {
	// The clock orders the words of nodes that could not hear each other. A word
	// that this node knows of is outranked even if its clock is behind.
	b.changing.Lock()
	version := time.Now().UnixMilli()
	for _, o := range b.List() {
		version = max(version, o.Version+1)
	}
	overrides = slices.Clone(overrides)
	for i := range overrides {
		overrides[i].Version = version
	}
	err = b.take(ctx, overrides)
	b.changing.Unlock()
	for _, p := range b.exchangeAll(ctx, b.opts.Peers()) {
		behind = append(behind, p.Name)
	}
	return behind, err
}

// Exchange takes in another node's overrides, and returns those of both.
func (b *Book) Exchange(ctx context.Context, theirs Ledger) (Ledger, error) {
	if theirs.Format != format {
		return Ledger{}, fmt.Errorf("this node reads drains of format %d, not %d", format, theirs.Format)
	}
	b.changing.Lock()
	defer b.changing.Unlock()
	err := b.take(ctx, theirs.Overrides)
	return Ledger{format, b.List()}, err
}

// take merges, stores and applies. The caller holds b.changing.
func (b *Book) take(ctx context.Context, overrides []api.Override) error {
	list := merge(b.List(), overrides)
	if slices.Equal(list, b.List()) {
		if b.trouble.Load() != nil && len(list) > 0 {
			b.write(list)
		}
		return nil
	}
	b.list.Store(&list)
	// A caller that gives up must not leave the worker behind the book.
	err := b.opts.Apply(context.WithoutCancel(ctx), list)
	b.write(list)
	return err
}
