package guard

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// account is the user as whom a process runs.
type account struct {
	credential *syscall.Credential // nil: drover's own
	name, home string
}

// Credential is that of a workload's `user` on this host, or nil for drover's own.
func Credential(text string) (*syscall.Credential, error) {
	a, err := findAccount(text)
	return a.credential, err
}

// findAccount reads USER or USER:GROUP. A number need not be in /etc/passwd.
func findAccount(text string) (a account, err error) {
	name, group, _ := strings.Cut(text, ":")
	if name == "" {
		name = strconv.Itoa(os.Geteuid())
	}
	u, err := user.Lookup(name)
	if _, notNumber := strconv.ParseUint(name, 10, 32); notNumber == nil {
		if u, err = user.LookupId(name); err != nil {
			u, err = &user.User{Uid: name, Gid: name, Username: name, HomeDir: "/"}, nil
		}
	}
	if err != nil {
		return a, fmt.Errorf("there is no user %s", name)
	}
	a = account{name: u.Username, home: u.HomeDir}
	if text == "" || u.Uid == strconv.Itoa(os.Geteuid()) && group == "" {
		return a, nil
	}
	others, _ := u.GroupIds() // none, for a user with no entry
	if _, notNumber := strconv.ParseUint(group, 10, 32); notNumber == nil {
		u.Gid = group
	} else if group != "" {
		g, err := user.LookupGroup(group)
		if err != nil {
			return a, fmt.Errorf("there is no group %s", group)
		}
		u.Gid = g.Gid
	}
	id := func(text string) uint32 {
		n, failure := strconv.ParseUint(text, 10, 32)
		err = errors.Join(err, failure)
		return uint32(n)
	}
	a.credential = &syscall.Credential{Uid: id(u.Uid), Gid: id(u.Gid)}
	for _, other := range others {
		a.credential.Groups = append(a.credential.Groups, id(other))
	}
	return a, err
}

// prepare makes ${DATA_DIR}, and ${FILES} afresh. A process's belong to its
// user alone. Which user a container runs as is the image's affair, so its
// folders are open to all, inside folders that are closed to this machine's users.
func (l *Launch) prepare(owner *syscall.Credential) error {
	outer, dirMode, fileMode := fs.FileMode(0o700), fs.FileMode(0o700), fs.FileMode(0o600)
	if l.Workload.Image != "" {
		dirMode, fileMode = 0o777, 0o644
	} else if owner != nil {
		outer = 0o711
	}
	own := func(path string, mode fs.FileMode) error {
		if err := os.Chmod(path, mode); err != nil || owner == nil {
			return err
		}
		return os.Lchown(path, int(owner.Uid), int(owner.Gid))
	}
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
		// A script can be the command.
		if made[path] = fileMode; strings.HasPrefix(string(data), "#!") {
			made[path] |= fileMode & 0o444 >> 2
		}
		for dir := filepath.Dir(path); len(dir) > len(l.filesDir()); dir = filepath.Dir(dir) {
			made[dir] = dirMode
		}
	}
	var err error
	for path, mode := range made {
		err = errors.Join(err, own(path, mode))
	}
	err = errors.Join(err, own(l.filesDir(), dirMode))
	// Data that is already there keeps the owner and mode that it was given.
	if _, missing := os.Stat(l.Folders.Data); missing != nil {
		err = errors.Join(err, os.MkdirAll(l.Folders.Data, 0o700), own(l.Folders.Data, dirMode))
	}
	for _, dir := range []string{l.Folders.Own, filepath.Dir(l.Folders.Data)} {
		err = errors.Join(err, os.Chmod(dir, outer))
		for outer == 0o711 && len(dir) > len(l.Folders.Root) {
			dir = filepath.Dir(dir)
			err = errors.Join(err, allowPassage(dir))
		}
	}
	return err
}

// allowPassage lets every user pass through a folder, but not list it.
func allowPassage(dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	return os.Chmod(dir, info.Mode()|0o011)
}
