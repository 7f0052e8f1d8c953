// Package transfer moves outside clients' keys and leases between the store and a stock
// etcd. It works on the files of their databases, as no call of etcd's can set a revision.
package transfer

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"drover/internal/config"
	"drover/internal/store/member"
)

// maxRevision is beyond any etcd's life, and leaves room to add to it.
const maxRevision = 1 << 60

// Data describes the present keys and leases of a database. The values stay in its file.
type Data struct {
	Revision int64

	path   string
	under  string         // what the file puts before each key
	keys   map[string]key // by the names that clients know
	leases map[int64]*leasepb.Lease
}

// key is the last write to one.
type key struct {
	at    mvcc.Revision
	sum   [sha256.Size]byte // of the value
	size  int64             // with the name
	lease int64
}

// Keys counts the keys.
func (d Data) Keys() int { return len(d.keys) }

// Leases counts the leases.
func (d Data) Leases() int { return len(d.leases) }

// Has reports whether there is such a key.
func (d Data) Has(name string) bool {
	_, found := d.keys[name]
	return found
}

// Size is about what the keys and leases take of the store's quota.
func (d Data) Size() int64 {
	size := int64(len(d.keys)+len(d.leases)) * member.WriteOverhead
	for _, k := range d.keys {
		size += k.size
	}
	return size
}

// Only returns the keys with these prefixes, and their leases.
func (d Data) Only(prefixes config.KeyPrefixes) Data {
	if len(prefixes) == 0 {
		return d
	}
	part := d
	part.keys = maps.Clone(d.keys)
	maps.DeleteFunc(part.keys, func(name string, _ key) bool { return !prefixes.Cover([]byte(name)) })
	part.leases = map[int64]*leasepb.Lease{}
	for _, k := range part.keys {
		if k.lease != 0 {
			part.leases[k.lease] = d.leases[k.lease]
		}
	}
	return part
}

// ReadStore reads the outside clients' part of a snapshot of the store.
func ReadStore(path string) (Data, error) {
	d, err := read(path, member.OutsidePrefix)
	maps.DeleteFunc(d.leases, func(id int64, _ *leasepb.Lease) bool { return id < 0 }) // drover's
	return d, err
}

func read(path, under string) (Data, error) {
	d := Data{path: path, under: under, keys: map[string]key{}, leases: map[int64]*leasepb.Lease{}}
	err := member.View(path, func(tx *bolt.Tx) error {
		if err := d.readLeases(tx); err != nil {
			return err
		}
		if err := d.readKeys(tx); err != nil {
			return err
		}
		return d.readCompactions(tx)
	})
	return d, err
}

func (d *Data) readLeases(tx *bolt.Tx) error {
	leases := tx.Bucket(schema.Lease.Name())
	if leases == nil {
		return member.ErrNotEtcd
	}
	return leases.ForEach(func(_, record []byte) error {
		lease := new(leasepb.Lease)
		if err := proto.Unmarshal(record, lease); err != nil || lease.ID == 0 {
			return errors.New("the database is damaged: a lease cannot be read")
		}
		d.leases[lease.ID] = lease
		return nil
	})
}

func (d *Data) readKeys(tx *bolt.Tx) error {
	var last mvcc.Revision
	return member.EachWrite(tx, func(w member.Write) error {
		sound := w.Deletes || len(w.Key) == 0 || w.ModRevision == w.At.Main && w.CreateRevision > 0 && w.CreateRevision <= w.ModRevision
		if !sound || !w.At.GreaterThan(last) || w.At.Main > maxRevision {
			return fmt.Errorf("the database is damaged: its history is out of order after revision %d", last.Main)
		}
		last = w.At
		d.Revision = last.Main
		name, wanted := bytes.CutPrefix(w.Key, []byte(d.under))
		switch {
		case !wanted || len(name) == 0: // the latter marks a restore
		case w.Deletes:
			delete(d.keys, string(name))
		default:
			// A key whose lease is gone lives for ever in etcd too.
			lease := d.leases[w.Lease].GetID()
			d.keys[string(name)] = key{at: w.At, sum: sha256.Sum256(w.Value), size: int64(len(name) + len(w.Value)), lease: lease}
		}
		return nil
	})
}

// readCompactions finds the revision where a compaction has dropped the last writes, which were deletions.
func (d *Data) readCompactions(tx *bolt.Tx) error {
	meta := tx.Bucket(schema.Meta.Name())
	if meta == nil {
		return member.ErrNotEtcd
	}
	for _, name := range compactionMarks() {
		if mark := meta.Get(name); mark != nil {
			d.Revision = max(d.Revision, mvcc.BytesToRev(mark).Main)
		}
	}
	if d.Revision > maxRevision {
		return fmt.Errorf("the database is damaged: its revision is %d", d.Revision)
	}
	return nil
}

func compactionMarks() [][]byte {
	return [][]byte{schema.ScheduledCompactKeyName, schema.FinishedCompactKeyName}
}

// each visits the keys in the order of their last writes.
func (d Data) each(visit func(mvcc.Revision, *mvccpb.KeyValue) error) error {
	return member.View(d.path, func(tx *bolt.Tx) error {
		return member.EachWrite(tx, func(w member.Write) error {
			name := bytes.TrimPrefix(w.Key, []byte(d.under))
			k, found := d.keys[string(name)]
			if !found || k.at != w.At {
				return nil
			}
			w.Key = name
			w.Lease = k.lease
			return visit(w.At, w.KeyValue)
		})
	})
}
