package control

import (
	"bytes"
	"context"
	"encoding/json"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"time"

	"drover/internal/api"
	"drover/internal/disk"
	"drover/internal/store/wire"
	"drover/internal/wakeup"
)

const (
	recordsFormat = 1
	recordsFile   = "records.json"
	retryEvery    = 3 * time.Second
)

// recordStore is the store's part in the records.
type recordStore interface {
	Put(context.Context, wire.Record) (wire.Goal, error)
	Fetch(ctx context.Context, key string) (wire.Fetched, error)
	Await(context.Context, wire.Goal) ([]api.Lag, error)
}

// Table is one kind of cluster-wide record, named by the prefix of its keys.
// Every node has all records, on its disk too, so reading needs no quorum.
// Records are not encrypted, and are meant to be small.
type Table[T any] string

// All returns the records by name. It skips any that is not a T.
func (t Table[T]) All(c *Control) map[string]T { return (&Reader[T]{Table: t}).All(c) }

// A Reader is Table.All for work that repeats: it decodes only the records that have
// changed. What they refer to is shared between its callers, who must not change it.
type Reader[T any] struct {
	Table Table[T]

	mu   sync.Mutex
	last map[string]decoded[T]
}

type decoded[T any] struct {
	data  json.RawMessage
	value T
}

// All returns the records by name. It skips any that is not a T.
func (r *Reader[T]) All(c *Control) map[string]T {
	r.mu.Lock()
	defer r.mu.Unlock()
	c.mu.Lock()
	values := c.records.Values
	c.mu.Unlock()
	all, next := map[string]T{}, map[string]decoded[T]{}
	for key, data := range values {
		name, ok := strings.CutPrefix(key, string(r.Table))
		if !ok {
			continue
		}
		d, known := r.last[name]
		if !known || !bytes.Equal(d.data, data) {
			if d = (decoded[T]{data: data}); json.Unmarshal(data, &d.value) != nil {
				continue
			}
		}
		all[name], next[name] = d.value, d
	}
	r.last = next
	return all
}

// Saved reads a record from a data folder, for use before there is a Control. One
// that cannot be read is the zero T, and New tells why.
func (t Table[T]) Saved(dataDir, name string) T {
	var value, none T
	values, _ := loadRecords(dataDir)
	if json.Unmarshal(values[string(t)+name], &value) != nil {
		return none
	}
	return value
}

// Set stores a record, and returns once Options.Recorded has run on every node,
// with the nodes on which it has not. Without a quorum it fails with wire.ErrNoQuorum.
func (t Table[T]) Set(ctx context.Context, c *Control, name string, value T) ([]api.Lag, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return c.put(ctx, wire.Record{Key: string(t) + name, Value: data})
}

// Put is Set without the wait for other nodes. Given a version, it fails unless
// the record still has it.
func (t Table[T]) Put(ctx context.Context, c *Control, name string, value T, version *int64) error {
	data, err := json.Marshal(value)
	if err == nil {
		_, err = c.writer.Put(ctx, wire.Record{Key: string(t) + name, Value: data, Version: version})
	}
	return err
}

// Fetch reads a record from a quorum. A missing one is the zero T.
func (t Table[T]) Fetch(ctx context.Context, c *Control, name string) (value T, read wire.Fetched, err error) {
	if read, err = c.writer.Fetch(ctx, string(t)+name); err == nil && read.Value != nil {
		err = json.Unmarshal(read.Value, &value)
	}
	return value, read, err
}

// Delete is Set for removing a record.
func (t Table[T]) Delete(ctx context.Context, c *Control, name string) ([]api.Lag, error) {
	return c.put(ctx, wire.Record{Key: string(t) + name})
}

// Remove is Put for removing a record.
func (t Table[T]) Remove(ctx context.Context, c *Control, name string, version int64) error {
	_, err := c.writer.Put(ctx, wire.Record{Key: string(t) + name, Version: &version})
	return err
}

// ErrStale is, for errors.Is, the failure of a Put whose record has another version by now.
var ErrStale error = wire.ErrStale

// forgotten has the IDs of the nodes that `drover forget` has named.
const forgotten = Table[bool](wire.ForgottenPrefix)

func (c *Control) put(ctx context.Context, record wire.Record) ([]api.Lag, error) {
	goal, err := c.writer.Put(ctx, record)
	if err != nil {
		return nil, err
	}
	return c.writer.Await(ctx, goal)
}

type recordsCache struct {
	Format int                        `json:"format"`
	Values map[string]json.RawMessage `json:"values"`
}

func loadRecords(dataDir string) (map[string]json.RawMessage, error) {
	var cached recordsCache
	err := disk.Load(filepath.Join(dataDir, recordsFile), recordsFormat, &cached)
	return cached.Values, err
}

// receive takes the records that the store has now.
func (c *Control) receive(records wire.Records) {
	c.update(func() { c.records = records })
	wakeup.Raise(c.wakeRecorder)
}

func (c *Control) followRecords(ctx context.Context) {
	var applied, saved map[string]json.RawMessage
	for {
		c.mu.Lock()
		records := c.records
		c.mu.Unlock()
		if !reflect.DeepEqual(records.Values, applied) {
			c.opts.Recorded(ctx)
			applied = records.Values
		}
		gone := forgotten.All(c)
		for _, member := range c.opts.Mesh.Members() {
			if gone[member.ID.String()] && !member.Alive {
				c.opts.Mesh.Forget(member.ID)
			}
		}
		unsaved, retry := "", wakeup.Never
		if !reflect.DeepEqual(records.Values, saved) {
			if err := disk.Save(filepath.Join(c.opts.DataDir, recordsFile), recordsCache{recordsFormat, records.Values}); err != nil {
				unsaved, retry = err.Error(), retryEvery
			} else {
				saved = records.Values
			}
		}
		c.update(func() { c.recorded, c.unsaved = records.Index, unsaved })
		if !wakeup.Wait(ctx, c.wakeRecorder, retry) {
			return
		}
	}
}
