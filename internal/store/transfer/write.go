package transfer

import (
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"os"
	"slices"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"drover/internal/store/member"
)

// batchSize bounds the bytes that a transaction holds in memory.
const batchSize = 8 << 20

// AddTo adds the keys and leases to a snapshot of the store, in place. Every revision
// rises by shift, which keeps their order, and must not be below the snapshot's revision.
func (d Data) AddTo(snapshot string, shift int64) error {
	info, err := os.Stat(snapshot)
	if err != nil {
		return err
	}
	if err := os.Truncate(snapshot, info.Size()-checksumSize); err != nil {
		return err
	}
	return edit(snapshot, func(db *bolt.DB) error { return d.write(db, member.OutsidePrefix, shift) })
}

// SaveAs makes a new file, which is a stock etcd's snapshot of the keys and leases. It
// stands at a later revision, and has no history.
func (d Data) SaveAs(path string, revision int64) error {
	return edit(path, func(db *bolt.DB) error {
		if err := db.Update(func(tx *bolt.Tx) error { return format(tx, revision) }); err != nil {
			return err
		}
		return d.write(db, "", 0)
	})
}

func format(tx *bolt.Tx, revision int64) error {
	for _, bucket := range schema.AllBuckets {
		if _, err := tx.CreateBucket(bucket.Name()); err != nil {
			return err
		}
	}
	for _, name := range compactionMarks() {
		mark := mvcc.RevToBytes(mvcc.Revision{Main: revision}, mvcc.NewRevBytes())
		if err := tx.Bucket(schema.Meta.Name()).Put(name, mark); err != nil {
			return err
		}
	}
	return nil
}

// edit changes or makes a database, and then gives it a snapshot's checksum. It syncs
// nothing, as the file is only a step on the way.
func edit(path string, change func(*bolt.DB) error) error {
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true, NoGrowSync: true, NoFreelistSync: true, FreelistType: bolt.FreelistMapType})
	if err != nil {
		return err
	}
	if err := errors.Join(change(db), db.Close()); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	sum, err := member.Checksum(io.Discard, file)
	if err == nil {
		_, err = file.Write(sum)
	}
	return errors.Join(err, file.Close())
}

func (d Data) write(db *bolt.DB, under string, shift int64) error {
	history := batch{db: db, bucket: schema.Key.Name()}
	err := d.each(func(at mvcc.Revision, kv *mvccpb.KeyValue) error {
		at.Main += shift
		kv.CreateRevision += shift
		kv.ModRevision += shift
		kv.Key = append([]byte(under), kv.Key...)
		return history.add(mvcc.RevToBytes(at, mvcc.NewRevBytes()), kv)
	})
	if err != nil {
		return err
	}
	leases := batch{db: db, bucket: schema.Lease.Name()}
	for _, id := range slices.Sorted(maps.Keys(d.leases)) {
		if err := leases.add(binary.BigEndian.AppendUint64(nil, uint64(id)), d.leases[id]); err != nil {
			return err
		}
	}
	return errors.Join(history.flush(), leases.flush())
}

// batch gathers records for a bucket. bbolt is quick only if their keys rise.
type batch struct {
	db      *bolt.DB
	bucket  []byte
	records []record
	size    int
}

type record struct{ key, value []byte }

func (b *batch) add(key []byte, message proto.Message) error {
	value, err := proto.Marshal(message)
	if err != nil {
		return err
	}
	b.records = append(b.records, record{key, value})
	b.size += len(value) + member.WriteOverhead
	if b.size < batchSize {
		return nil
	}
	return b.flush()
}

func (b *batch) flush() error {
	records := b.records
	b.records, b.size = nil, 0
	return b.db.Update(func(tx *bolt.Tx) error {
		bucket := tx.Bucket(b.bucket)
		bucket.FillPercent = 0.9 // as etcd fills its history
		for _, r := range records {
			if err := bucket.Put(r.key, r.value); err != nil {
				return err
			}
		}
		return nil
	})
}
