package member

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"
)

// Snapshot writes this member's data in etcd's snapshot format: the database,
// then its SHA-256. It needs no quorum.
func (m *Member) Snapshot(w io.Writer) error {
	// A member that has just started may still be replaying its log.
	for committed := m.server.CommittedIndex(); m.server.AppliedIndex() < committed; {
		if m.Stopped() {
			return errors.New("etcd stopped")
		}
		time.Sleep(20 * time.Millisecond)
	}
	data := m.server.Backend().Snapshot()
	defer data.Close()
	return withChecksum(w, data)
}

// Database is the path of the database in a member's folder.
func Database(dir string) string { return filepath.Join(dir, "member", "snap", "db") }

// Salvage writes a snapshot from the folder of a member that does not run. It
// lacks what had reached only the member's log.
func Salvage(dir string, w io.Writer) error {
	db, err := os.Open(Database(dir))
	if err != nil {
		return err
	}
	defer db.Close()
	return withChecksum(w, db)
}

func withChecksum(w io.Writer, data io.WriterTo) error {
	sum, err := Checksum(w, data)
	if err == nil {
		_, err = w.Write(sum)
	}
	return err
}

// Checksum copies a database to w, and returns what follows it in a snapshot.
func Checksum(w io.Writer, data io.WriterTo) ([]byte, error) {
	sum := sha256.New()
	_, err := data.WriteTo(io.MultiWriter(w, sum))
	return sum.Sum(nil), err
}

// Contents is what Inspect finds in a snapshot.
type Contents struct {
	Revision int64
	Live     map[string]Version
	Values   map[string][]byte // of the keys with the prefix asked for
}

// Version is the last write to a key.
type Version struct {
	Modified int64
	Sum      [sha256.Size]byte // of the value
}

// Inspect checks a snapshot file and reads the keys with a prefix.
func Inspect(path, prefix string) (Contents, error) {
	if err := Verify(path); err != nil {
		return Contents{}, err
	}
	return inspect(path, prefix)
}

// InspectFolder is Inspect for the folder of a member that does not run.
func InspectFolder(dir, prefix string) (Contents, error) { return inspect(Database(dir), prefix) }

func inspect(path, prefix string) (Contents, error) {
	c := Contents{Values: map[string][]byte{}, Live: map[string]Version{}}
	err := View(path, func(tx *bolt.Tx) error {
		return EachWrite(tx, func(w Write) error {
			c.Revision = w.At.Main
			switch key := string(w.Key); {
			case key == "": // the mark of an earlier restore
			case w.Deletes:
				delete(c.Live, key)
				delete(c.Values, key)
			default:
				c.Live[key] = Version{w.ModRevision, sha256.Sum256(w.Value)}
				if bytes.HasPrefix(w.Key, []byte(prefix)) {
					c.Values[key] = w.Value
				}
			}
			return nil
		})
	})
	return c, err
}

// ErrNotEtcd says that a database lacks what every etcd writes.
var ErrNotEtcd = errors.New("it is not a database of etcd")

// View reads the file of a database, which may be damaged.
func View(path string, read func(*bolt.Tx) error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true)) // a bad page may point outside the file
	defer func() {
		if damage := recover(); damage != nil { // how bbolt reports a bad page
			err = fmt.Errorf("the database is damaged: %v", damage)
		}
	}()
	db, err := bolt.Open(path, 0o400, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return fmt.Errorf("the database is damaged: %w", err)
	}
	defer db.Close()
	return db.View(read)
}

// Write is an entry in a database's history.
type Write struct {
	*mvccpb.KeyValue
	At      mvcc.Revision
	Deletes bool
}

// EachWrite visits a database's history, oldest first.
func EachWrite(tx *bolt.Tx, visit func(Write) error) error {
	history := tx.Bucket(schema.Key.Name())
	if history == nil {
		return ErrNotEtcd
	}
	return history.ForEach(func(revision, record []byte) error {
		kv := new(mvccpb.KeyValue)
		if err := proto.Unmarshal(record, kv); err != nil {
			return fmt.Errorf("the database is damaged: %w", err)
		}
		return visit(Write{KeyValue: kv, At: mvcc.BytesToRev(revision), Deletes: mvcc.IsTombstone(revision)})
	})
}

// Verify checks the checksum of a snapshot file.
func Verify(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	sum := sha256.New()
	if _, err := io.CopyN(sum, file, max(0, info.Size()-sha256.Size)); err != nil {
		return err
	}
	want, err := io.ReadAll(file)
	if err == nil && !bytes.Equal(want, sum.Sum(nil)) {
		return errors.New("it is not a whole snapshot: its checksum does not match")
	}
	return err
}

// Restore fills a new folder from a snapshot, for a cluster of this one instance.
// The revision rises by bump, and all history counts as compacted, so that
// watchers start afresh.
func Restore(log *slog.Logger, path, dir string, instance Instance, token string, bump int64) error {
	peer := instance.url()
	return snapshot.NewV3(zapTo(log)).Restore(snapshot.RestoreConfig{
		SnapshotPath: path, OutputDataDir: dir,
		Name: string(instance), PeerURLs: []string{peer.String()},
		InitialCluster: string(instance) + "=" + peer.String(), InitialClusterToken: token,
		RevisionBump: uint64(bump), MarkCompacted: true,
	})
}
