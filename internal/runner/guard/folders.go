package guard

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"drover/internal/runner/binfmt"
	"drover/internal/sandbox"
)

func (l *Launch) filesDir() string { return filepath.Join(l.Folders.Own, "files") }

func (l *Launch) homeDir() string { return filepath.Join(l.Folders.Own, "home") }

// prepare makes ${DATA_DIR}, and ${FILES} afresh. A process's belong to its
// user alone. Which user a container runs as is the image's affair, so its
// folders are open to all, inside folders that are closed to this machine's users.
func (l *Launch) prepare(a account) error {
	dirMode, fileMode := fs.FileMode(0o700), fs.FileMode(0o600)
	if l.Workload.Image != "" {
		dirMode, fileMode = 0o777, 0o644
	}
	if err := l.writeFiles(a, dirMode, fileMode); err != nil {
		return err
	}
	err := errors.Join(a.makeFolder(l.Folders.Data, dirMode), a.writeNames())
	if a.view != nil {
		err = errors.Join(err, os.RemoveAll(a.home), a.makeFolder(a.home, dirMode))
	}
	for _, dir := range []string{l.Folders.Own, filepath.Dir(l.Folders.Data)} {
		switch {
		case l.Workload.Image != "":
			err = errors.Join(err, os.Chmod(dir, 0o700))
		case a.credential != nil && (a.view == nil || !sandbox.HasViews()):
			for ; len(dir) >= len(l.Folders.Root) && len(dir) > 1; dir = filepath.Dir(dir) {
				err = errors.Join(err, allowPassage(dir))
			}
		}
	}
	return err
}

func (l *Launch) writeFiles(a account, dirMode, fileMode fs.FileMode) error {
	// The replica's user may have left links in it, so nothing is reused.
	if err := os.RemoveAll(l.filesDir()); err != nil {
		return err
	}
	if err := os.MkdirAll(l.filesDir(), 0o700); err != nil {
		return err
	}
	made := map[string]fs.FileMode{}
	for name, data := range l.Workload.Files {
		path := filepath.Join(l.filesDir(), name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600)); err != nil {
			return err
		}
		made[path] = fileMode
		if binfmt.IsProgram(data) {
			made[path] |= fileMode & 0o444 >> 2
		}
		for dir := filepath.Dir(path); len(dir) > len(l.filesDir()); dir = filepath.Dir(dir) {
			made[dir] = dirMode
		}
	}
	var err error
	for path, mode := range made {
		err = errors.Join(err, a.own(path, mode))
	}
	return errors.Join(err, a.own(l.filesDir(), dirMode))
}

func (a account) own(path string, mode fs.FileMode) error {
	if err := os.Chmod(path, mode); err != nil || a.credential == nil {
		return err
	}
	return os.Lchown(path, int(a.credential.Uid), int(a.credential.Gid))
}

// makeFolder leaves one that is already there as it is.
func (a account) makeFolder(path string, mode fs.FileMode) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	return errors.Join(os.MkdirAll(path, 0o700), a.own(path, mode))
}

// allowPassage lets every user pass through a folder, but not list it.
func allowPassage(dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	return os.Chmod(dir, info.Mode()|0o011)
}

// handOverData gives a process's data to its user, whoever wrote or restored it.
func (l life) handOverData(ctx context.Context, launch *Launch, a account) error {
	dir := launch.Folders.Data
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	former := info.Sys().(*syscall.Stat_t).Uid
	var handover sandbox.Handover
	switch {
	case a.credential != nil && a.credential.Uid != 0:
		handover = sandbox.Handover{UID: a.credential.Uid, GID: a.credential.Gid, Takes: func(uint32) bool { return true }}
	case launch.users().Has(launch.Service, sandbox.User(former)):
		// Root can use any file, and may have given some to a user to whom it changes.
		handover = sandbox.Handover{Takes: func(uid uint32) bool { return uid == former }}
	default:
		return nil
	}
	if former != handover.UID {
		l.note("giving its data to the user %s", a.name)
		l.enter(Starting, "giving its data to the user "+a.name)
		if err := os.Chmod(dir, info.Mode().Perm()&0o750); err != nil { // a container's is open to all
			return err
		}
	}
	left, err := handover.Do(ctx, dir)
	if err != nil {
		return fmt.Errorf("giving its data to the user %s: %w", a.name, err)
	}
	if len(left) > 0 {
		l.note("files with a hard link outside its data keep their owner: %s, and %d more", left[0], len(left)-1)
	}
	return nil
}
