package agent

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"drover/internal/api"
	"drover/internal/notice"
	"drover/internal/store/lineage"
	"drover/internal/store/member"
	"drover/internal/store/seal"
)

// Data with writes that the store lacks goes into the kept folder under these
// suffixes, first as it is and then as a snapshot. Nothing but an operator removes it.
const (
	divergedFolder   = "-diverged"
	divergedSnapshot = "-diverged.db"
)

// derivedRecords are written by the nodes themselves, again and again, from what
// they see. Nobody was promised that they would last.
var derivedRecords = []string{"schedules/", "reports/", "kubernetes/"}

// wasConfirmed reports whether an operator or an outside client writes a key, other than the config.
func wasConfirmed(key string) bool {
	record, isRecord := strings.CutPrefix(key, recordPrefix)
	if isRecord {
		return !slices.ContainsFunc(derivedRecords, func(prefix string) bool { return strings.HasPrefix(record, prefix) })
	}
	return !strings.HasPrefix(key, ownPrefix)
}

func headOf(contents member.Contents) api.Revision {
	head, _ := decode[api.Revision](headKey, contents.Values[headKey]) // zero, if there is none
	return head
}

// contentOf hashes the config and all other keys that were confirmed to someone.
func contentOf(contents member.Contents) string {
	hash, head := sha256.New(), headOf(contents)
	fmt.Fprintln(hash, head.Number, head.Digest)
	for _, key := range slices.Sorted(maps.Keys(contents.Live)) {
		if wasConfirmed(key) {
			fmt.Fprintf(hash, "%q %x\n", key, contents.Live[key].Sum)
		}
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// copyOf describes the data of the generation with this token.
func copyOf(token string, contents member.Contents) lineage.Copy {
	epochs, _ := readEpochs(token, contents.Values[epochsKey], contents.Live[epochsKey].Modified)
	return lineage.Copy{History: lineage.History{Token: token, Epochs: epochs, Revision: contents.Revision}, Content: contentOf(contents)}
}

// empty reports whether a copy has not even a first config, as when its member had not finished joining.
func empty(contents member.Contents) bool {
	return headOf(contents).Number == 0 && !slices.ContainsFunc(slices.Collect(maps.Keys(contents.Live)), wasConfirmed)
}

// moveOn takes an instance in another generation. If that does not account for all of this
// node's data, the data is set aside first, so that no crash can leave it unreported.
func (a *Agent) moveOn(ctx context.Context, next state) error {
	s := *loadState(a.dir, next.Node) // the one in memory forgets its instance while the disk fails
	if etcd := a.etcd.Load(); etcd != nil {
		etcd.AwaitReplay(ctx)
	}
	confirmed := a.confirmedUpTo(s.Instance)
	a.stopEtcd()
	if s.Started && s.Cluster != next.Cluster && a.diverged(s, next, confirmed) {
		folder := filepath.Join(a.dir, keptFolder)
		if err := os.MkdirAll(folder, 0o700); err != nil {
			return err
		}
		if err := os.Rename(a.dataDir(s.Instance), filepath.Join(folder, stamp(time.Now())+divergedFolder)); err != nil {
			return err
		}
		a.setAside.Store(true)
		a.event(notice.StoreDiverged.Kind(), a.inputs.Load().Self.Name, "generation %d lacks writes that this node had; they are kept in %s", next.Cluster.Generation, folder)
	}
	if !s.Cluster.Blank() && s.Cluster.ID != next.Cluster.ID {
		a.shared.Store(&shared{})
		a.yieldAuthority()
	}
	return a.switchTo(next, "superseded")
}

// yieldAuthority keeps the outside clients of a store that is given up from locking
// out those of the one that survives: their authority becomes the oldest.
func (a *Agent) yieldAuthority() {
	a.keyring.mu.Lock()
	defer a.keyring.mu.Unlock()
	a.keyring.ring = a.keyring.ring.Yield(seal.Outside)
}

func (a *Agent) diverged(s, next state, confirmed int64) bool {
	contents, err := member.InspectFolder(a.dataDir(s.Instance), ownPrefix)
	if errors.Is(err, os.ErrNotExist) {
		return false
	} else if err != nil {
		return slices.Contains(next.Origin.Outvoted, string(s.Instance))
	}
	data := copyOf(s.Cluster.Token, contents)
	data.History = data.Until(confirmed)
	return !empty(contents) && !next.Origin.Covers(string(s.Instance), data)
}

// reportDiverged makes snapshots of what was set aside, and warns while any is there.
func (a *Agent) reportDiverged(ctx context.Context) {
	folder := filepath.Join(a.dir, keptFolder)
	var failed error
	var tried time.Time
	a.changed.repeat(ctx, time.Second, func() {
		if !a.setAside.Swap(false) && !tried.IsZero() && a.faults.all()[notice.StoreDiverged] == "" {
			return
		}
		if failed == nil || time.Since(tried) > time.Minute {
			failed, tried = nil, time.Now()
			for _, name := range stamped(folder, divergedFolder) {
				failed = errors.Join(failed, a.snapshotDiverged(filepath.Join(folder, name)))
			}
		}
		names := slices.Concat(stamped(folder, divergedSnapshot), stamped(folder, divergedFolder))
		a.setFault(notice.StoreDiverged, divergedWarning(folder, names, failed))
	})
}

func (a *Agent) snapshotDiverged(dir string) error {
	info, err := os.Stat(member.Database(dir))
	if err != nil {
		return err
	}
	path := strings.TrimSuffix(dir, divergedFolder) + divergedSnapshot
	if err := a.saveSnapshot(path, info.Size(), func(w io.Writer) error { return member.Salvage(dir, w) }); err != nil {
		return err
	}
	return a.keep("superseded", func(kept string) error { return os.Rename(dir, kept) })
}

func divergedWarning(folder string, names []string, failed error) error {
	if len(names) == 0 {
		return nil
	}
	for i, name := range names {
		names[i] = filepath.Join(folder, name)
	}
	kept := "had data that the store lacks, which may include confirmed writes. It is kept in " + strings.Join(names, " and ")
	if failed != nil {
		return fmt.Errorf("%s, and is not a snapshot yet: %w", kept, failed)
	}
	return fmt.Errorf("%s; `drover store snapshot --plain --from FILE COPY` makes a copy that etcd can read. To end this warning, move the file out of that folder", kept)
}
