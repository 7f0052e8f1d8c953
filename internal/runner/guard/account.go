package guard

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"drover/internal/sandbox"
)

// account is the user as whom a process runs.
type account struct {
	credential *syscall.Credential // nil: drover's own
	name, home string
	view       *sandbox.View // nil: the service has a `user`, and no sandbox
}

func (l *Launch) users() sandbox.Users { return UsersIn(l.Folders.Root) }

// UsersIn is the services' users of a data folder.
func UsersIn(dataDir string) sandbox.Users {
	return sandbox.Users(filepath.Join(dataDir, "replica-users"))
}

// account returns that of a process, and makes the service's own if need be.
func (l *Launch) account() (account, error) {
	if !l.Workload.Sandboxed() {
		return findAccount(l.Workload.User)
	}
	u, err := l.users().Claim(l.Service)
	if err != nil {
		return account{}, err
	}
	return account{credential: u.Credential(), name: "drover-" + l.Service, home: l.homeDir(), view: new(l.view(u))}, nil
}

// enter makes a child of the calling thread run under the account. The thread
// must be one of sandbox.OnOwnThread.
func (a account) enter(attr *syscall.SysProcAttr) error {
	if a.view != nil {
		return sandbox.Enter(*a.view, attr)
	}
	attr.Credential = a.credential
	return nil
}

// writeNames gives a service's own user a name, in the files that stand in for the
// machine's. Many programs do not start as a user that has none.
func (a account) writeNames() error {
	if a.view == nil {
		return nil
	}
	home := a.home
	if strings.ContainsAny(home, ":\n") {
		home = "/"
	}
	entries := map[string]string{
		passwdFile: fmt.Sprintf("%s:x:%[2]s:%[2]s::%s:/bin/sh\n", a.name, a.view.User, home),
		groupFile:  fmt.Sprintf("%s:x:%s:\n", a.name, a.view.User),
	}
	for path, standIn := range a.view.Replaced {
		known, _ := os.ReadFile(path) // a machine need not have any
		text := strings.TrimLeft(strings.TrimRight(string(known), "\n")+"\n", "\n") + entries[path]
		if err := errors.Join(os.WriteFile(standIn, []byte(text), 0o644), os.Chmod(standIn, 0o644)); err != nil {
			return err
		}
	}
	return nil
}

// findAccount reads USER or USER:GROUP. A number need not be in /etc/passwd.
func findAccount(text string) (a account, err error) {
	name, group, _ := strings.Cut(text, ":")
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
	if u.Uid == strconv.Itoa(os.Geteuid()) && group == "" {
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
