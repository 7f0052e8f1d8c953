package agent

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/disk"
	"drover/internal/notice"
	"drover/internal/phrase"
	"drover/internal/store/member"
	"drover/internal/store/seal"
	"drover/internal/store/transfer"
)

var errOwnSnapshot = errorf("it is a snapshot of drover's store; `drover store restore` takes that, and `drover store export` writes a file for an import")

// Import adds a stock etcd's keys and leases to the store. Only a new generation can
// raise the revision above that etcd's, and it brings either all of them or none.
func (a *Agent) Import(ctx context.Context, snapshot io.Reader, request api.ImportRequest) (result api.Upheaval, err error) {
	if err := a.needQuorum(ctx); err != nil {
		return result, err
	}
	path := a.stagingPath()
	defer os.Remove(path)
	source, checksummed, err := a.receive(path, snapshot, request.Prefixes)
	if err != nil {
		return result, err
	}
	// A first look holds no write, so a refusal disturbs nobody.
	plan, err := a.planImport(ctx, source)
	if err != nil {
		return result, err
	}
	os.Remove(plan.present.path)
	if plan.done() {
		result.Needless = "the store has all of its " + phrase.Count(source.Keys(), "key") + " already; nothing was changed"
		return result, nil
	}
	result.Effects = plan.effects(checksummed)
	err = a.replace(ctx, request.Confirmed, func(s *state) (err error) {
		if request.Confirmed {
			result.Kept, err = a.importAsGeneration(ctx, s, source)
		}
		return err
	})
	return result, err
}

// receive saves a stock etcd's file, and reads the keys with these prefixes.
func (a *Agent) receive(path string, snapshot io.Reader, prefixes config.KeyPrefixes) (source transfer.Data, checksummed bool, err error) {
	if err := prefixes.Check(); err != nil {
		return source, false, err
	}
	content := bufio.NewReader(snapshot)
	if seal.IsStream(content) {
		return source, false, errOwnSnapshot
	}
	if err := disk.Replace(path, func(w io.Writer) error { return a.copyWhileRoom(w, content) }); err != nil {
		return source, false, err
	}
	all, checksummed, err := transfer.ReadEtcd(path)
	source = all.Only(prefixes)
	switch {
	case err != nil:
	case all.Has(ringKey):
		err = errOwnSnapshot
	case all.Keys() == 0:
		err = errorf("it has no keys; those of etcd's v2 API are not in a snapshot")
	case source.Keys() == 0:
		err = errorf("none of its %s begins with %s", phrase.Count(all.Keys(), "key"), prefixes)
	}
	return source, checksummed, err
}

// copyWhileRoom keeps a file of unknown size from filling the disk under etcd.
func (a *Agent) copyWhileRoom(w io.Writer, r io.Reader) error {
	for {
		if err := needRoom(a.dir, 2*minRoom, errorf("the disk under %s has no room for a copy of it", a.dir)); err != nil {
			return err
		}
		if _, err := io.CopyN(w, r, minRoom); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// importPlan is what an import would add to a snapshot of the store.
type importPlan struct {
	present         staged
	source, missing transfer.Data
}

// planImport leaves the plan's snapshot for the caller to remove.
func (a *Agent) planImport(ctx context.Context, source transfer.Data) (plan importPlan, err error) {
	present, outside, err := a.stageOutside(ctx)
	if err != nil {
		return plan, err
	}
	missing, err := source.MissingFrom(outside)
	if err == nil {
		err = a.fits(present, outside.Size(), missing.Size())
	}
	if err != nil {
		os.Remove(present.path)
	}
	return importPlan{present: present, source: source, missing: missing}, err
}

// stageOutside takes a voter's snapshot, and reads the outside clients' data in it.
func (a *Agent) stageOutside(ctx context.Context) (present staged, outside transfer.Data, err error) {
	present, err = a.stage(func(w io.Writer) error { return a.snapshotVoter(ctx, w) })
	if err != nil {
		return present, outside, err
	}
	if outside, err = transfer.ReadStore(present.path); err != nil {
		os.Remove(present.path)
	}
	return present, outside, err
}

// fits checks the quota and the disk, for outside data of this size that grows by added bytes.
func (a *Agent) fits(present staged, size, added int64) error {
	quota := a.quota()
	if share := quota - member.OwnShare(quota); added > 0 && size+added > share {
		return errorf("outside clients would have %d MiB, and a store.quota of %d MiB promises them %d; apply a larger one, or import less with --prefix",
			(size+added)>>20+1, quota>>20, share>>20)
	}
	info, err := os.Stat(present.path)
	if err != nil {
		return err
	}
	// The kept copy, the snapshot's growth and the next generation. Pages are not full.
	need := 2*info.Size() + 3*added + 2*minRoom
	return needRoom(a.dir, need, errorf("that takes %d MiB more of free space under %s", need>>20, a.dir))
}

// done reports whether the store is as an earlier import of the same file has left it.
func (p importPlan) done() bool {
	return p.missing.Keys() == 0 && p.present.Revision > p.source.Revision
}

func (p importPlan) String() string {
	return fmt.Sprintf("%s and %s of etcd's revision %d", phrase.Count(p.missing.Keys(), "key"), phrase.Count(p.missing.Leases(), "lease"), p.source.Revision)
}

func (p importPlan) effects(checksummed bool) []string {
	effects := []string{
		fmt.Sprintf("The store gains %s, and keeps all that it has. etcd's history, users and roles are left out.", p),
		"Writes fail until the store has started again on every member. Watchers start afresh, and all that is `exclusive` stops for a lease.",
	}
	if !checksummed {
		effects = append(effects, "The file is a copy of a database, with no checksum. It lacks etcd's last writes unless etcd had stopped cleanly.")
	}
	return effects
}

// importAsGeneration returns the path of a snapshot from just before.
func (a *Agent) importAsGeneration(ctx context.Context, s *state, source transfer.Data) (kept string, err error) {
	reopen := a.closeGeneration(ctx)
	defer reopen()
	if !a.view().held() {
		return "", errorf("nothing was changed, because not all members have paused their writes; try again")
	}
	plan, err := a.planImport(ctx, source)
	if err != nil {
		return "", err
	}
	before := plan.present
	defer os.Remove(before.path)
	if kept, err = a.keepStaged(before); err != nil {
		return "", fmt.Errorf("nothing was changed, because no copy of the present store could be kept: %w", err)
	}
	after, err := plan.merge()
	switch {
	case err != nil:
		return "", fmt.Errorf("nothing was changed: %w", err)
	case ctx.Err() != nil:
		return "", ctx.Err()
	case len(a.view().successors) > 0:
		return "", errorf("nothing was changed, because another node has just started a new generation; try again")
	}
	cluster := a.nextCluster(nil)
	origin := s.Origin.Replace(contentOf(after.Contents), copyOf(s.Cluster.Token, before.Contents))
	if err := a.beginGeneration(ctx, cluster, origin, after); err != nil {
		return "", err
	}
	a.event(notice.StoreImported, "", "imported %s, as generation %d", plan, cluster.Generation)
	return kept, nil
}

// merge turns the plan's snapshot into that of the next generation.
func (p importPlan) merge() (after staged, err error) {
	// etcd may have gone on after its snapshot, and no revision that a client saw there may come again.
	shift := max(p.present.Revision, p.source.Revision) + revisionBump
	if err := p.missing.AddTo(p.present.path, shift); err != nil {
		return after, err
	}
	after.path = p.present.path
	after.Contents, err = member.Inspect(after.path, ownPrefix)
	return after, err
}

// Export writes outside clients' keys and leases as a stock etcd's snapshot.
func (a *Agent) Export(ctx context.Context, w io.Writer, prefixes config.KeyPrefixes) error {
	if err := prefixes.Check(); err != nil {
		return err
	}
	need := 2*a.usage.get().Size + 2*minRoom
	if err := needRoom(a.dir, need, errorf("that takes %d MiB of free space under %s", need>>20, a.dir)); err != nil {
		return err
	}
	present, all, err := a.stageOutside(ctx)
	if err != nil {
		return err
	}
	defer os.Remove(present.path)
	chosen := all.Only(prefixes)
	switch {
	case all.Keys() == 0:
		return errorf("outside clients have no keys in the store")
	case chosen.Keys() == 0:
		return errorf("none of the store's %s begins with %s", phrase.Count(all.Keys(), "key"), prefixes)
	}
	export := staged{path: a.stagingPath()}
	defer os.Remove(export.path)
	if err := chosen.SaveAs(export.path, all.Revision+revisionBump); err != nil {
		return err
	}
	return export.copyTo(w)
}
