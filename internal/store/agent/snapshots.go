package agent

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"drover/internal/disk"
	"drover/internal/notice"
	"drover/internal/store/seal"
)

const snapshotFolder = "snapshots"

// sealed turns a function that writes a snapshot in etcd's format into one that
// writes it sealed under the installed secrets.
func (a *Agent) sealed(write func(io.Writer) error) func(io.Writer) error {
	return func(w io.Writer) error { return seal.Stream(w, seal.SnapshotKeys(a.inputs.Load().Keys), write) }
}

// unseal copies a snapshot, sealed or plain, to w in etcd's format. After an
// error, w does not have all of it.
func (a *Agent) unseal(w io.Writer, snapshot io.Reader) error {
	file := bufio.NewReader(snapshot)
	if !seal.IsStream(file) {
		_, err := io.Copy(w, file)
		return err
	}
	secrets := a.inputs.Load().Keys
	former := a.keyring.absorb(nil, secrets).Keys(seal.Snapshots, secrets)
	plain, err := seal.Open(file, append(seal.SnapshotKeys(secrets), former...))
	if errors.Is(err, seal.ErrNoKey) {
		return errorf("it is sealed under another secret, or for a cluster of another name; " +
			"if the name is the same, install that secret as a second one and try again")
	} else if err != nil {
		return err
	}
	_, err = io.Copy(w, plain)
	return err
}

// Snapshot writes the snapshot that an operator has asked for.
func (a *Agent) Snapshot(ctx context.Context, w io.Writer, plain bool) error {
	write := func(w io.Writer) error { return a.snapshot(ctx, w) }
	if plain {
		return write(w)
	}
	return a.sealed(write)(w)
}

// takeSnapshots has every member keep snapshots of its own, so that they
// survive with any one disk. An unchanged store does not push out older ones.
func (a *Agent) takeSnapshots(ctx context.Context) {
	folder, last, revision := filepath.Join(a.dir, snapshotFolder), time.Time{}, int64(0)
	if names := stamped(folder, ".db"); len(names) > 0 {
		last, _ = time.Parse(stampLayout+".db", names[len(names)-1]) // stamped has checked it
	}
	var failed error
	unsealed, triedSealing := a.sealPlainSnapshots(), time.Now()
	a.changed.repeat(ctx, time.Second, func() {
		defer func() { a.setFault(notice.StoreSnapshot, errors.Join(failed, unsealed)) }()
		if unsealed != nil && time.Since(triedSealing) > time.Minute {
			unsealed, triedSealing = a.sealPlainSnapshots(), time.Now()
		}
		schedule, etcd, usage := a.inputs.Load().Settings.Snapshots, a.etcd.Load(), a.usage.get()
		due := time.Since(last).Abs() >= schedule.Every && time.Since(a.began) >= min(schedule.Every, time.Minute)
		if schedule.Keep == 0 || !due || etcd == nil || !etcd.Serving() || usage.Revision == revision {
			return
		}
		last = time.Now()
		name := stamp(last) + ".db"
		failed = a.saveSnapshot(filepath.Join(folder, name), usage.Size, etcd.Snapshot)
		if failed == nil {
			revision, failed = usage.Revision, prune(folder, ".db", name, schedule.Keep)
		}
		if failed != nil {
			failed = fmt.Errorf("the last scheduled snapshot failed: %w", failed)
		}
	})
}

// saveSnapshot seals a snapshot of about this size into a file, if that leaves etcd room.
func (a *Agent) saveSnapshot(path string, size int64, write func(io.Writer) error) error {
	if err := needRoom(a.dir, size+2*minRoom, errors.New("the disk has no room for it")); err != nil {
		return err
	}
	return disk.Replace(path, a.sealed(write))
}

// sealPlainSnapshots seals the snapshots that an earlier release has left.
func (a *Agent) sealPlainSnapshots() error {
	var failures error
	for folder, suffix := range map[string]string{snapshotFolder: ".db", keptFolder: "-before-restore.db"} {
		for _, name := range stamped(filepath.Join(a.dir, folder), suffix) {
			path := filepath.Join(a.dir, folder, name)
			if err := a.sealInPlace(path); err != nil {
				failures = fmt.Errorf("the snapshot %s cannot be sealed: %w", path, err)
			}
		}
	}
	return failures
}

func (a *Agent) sealInPlace(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	content := bufio.NewReader(file)
	if seal.IsStream(content) {
		return nil
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	err = a.saveSnapshot(path, info.Size(), func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
	if err != nil {
		return err
	}
	return os.Chtimes(path, time.Time{}, info.ModTime())
}
