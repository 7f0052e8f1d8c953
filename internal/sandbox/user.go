package sandbox

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// User is a service's own user and group ID. No account of the machine has it.
type User uint32

// Shared reports whether the user is drover's own, for want of any other: a user
// namespace that was made without privilege has a single ID.
func (u User) Shared() bool { return u == 0 }

// Credential has no supplementary groups. It is nil for a shared user.
func (u User) Credential() *syscall.Credential {
	if u.Shared() {
		return nil
	}
	return &syscall.Credential{Uid: uint32(u), Gid: uint32(u)}
}

func (u User) String() string { return strconv.FormatUint(uint64(u), 10) }

type idRange struct{ first, count uint64 }

// ranges are left unused by distributions, systemd and container engines
// (https://systemd.io/UIDS-GIDS). The second is for a container with 65536 IDs.
var ranges = []idRange{{0x7000_0000, 1 << 24}, {60706, 478}}

func (u User) forServices() bool {
	return slices.ContainsFunc(ranges, func(r idRange) bool { return r.first <= uint64(u) && uint64(u) < r.first+r.count })
}

// within reports whether a map in the format of user_namespaces(7) has the range.
func (r idRange) within(idMap string) bool {
	for line := range strings.Lines(idMap) {
		var inside, outside, count uint64
		_, err := fmt.Sscan(line, &inside, &outside, &count)
		if err == nil && inside <= r.first && r.first+r.count <= inside+count {
			return true
		}
	}
	return false
}

// idMap returns the IDs that this process's namespace has.
func idMap(name string) string {
	data, err := os.ReadFile("/proc/self/" + name)
	if err != nil {
		return "0 0 4294967295" // a kernel without user namespaces
	}
	return string(data)
}

// firstUsable returns the first of the ranges that exists here.
func firstUsable(ranges []idRange) (idRange, bool) {
	users, groups := idMap("uid_map"), idMap("gid_map")
	for _, r := range ranges {
		if r.within(users) && r.within(groups) {
			return r, true
		}
	}
	return idRange{}, false
}

// Users is a folder that records which service has which ID, as a symbolic link
// from the ID to the name. Making one is atomic, so guards need no lock.
type Users string

// Find returns the user that a service has, or would get. It changes nothing.
func (dir Users) Find(service string) (User, error) {
	if os.Geteuid() != 0 {
		return 0, fmt.Errorf("only root can give it a user of its own; `user: %d` runs it as drover's, who can read the secret", os.Geteuid())
	}
	r, ok := firstUsable(ranges)
	if !ok && !HasViews() {
		return 0, errors.New("there is no spare user ID here, and drover may not mount; `user: root` runs it as drover's user, who can read the secret")
	} else if !ok {
		return 0, nil
	}
	// Like nodes arrive at one ID, and two nodes on one machine at two.
	sum := sha256.Sum256([]byte(string(dir) + "/" + service))
	start := uint64(binary.BigEndian.Uint32(sum[:]))
	for i := range r.count {
		u := User(r.first + (start+i)%r.count)
		holder, err := os.Readlink(dir.link(u))
		switch {
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return 0, err
		case (err != nil || holder == service) && !u.hasAccount():
			return u, nil
		}
	}
	return 0, fmt.Errorf("all %d user IDs for services are taken; delete those of former services in %s", r.count, dir)
}

// Claim is Find that also records the user.
func (dir Users) Claim(service string) (User, error) {
	for {
		u, err := dir.Find(service)
		if err != nil || u.Shared() || dir.Has(service, u) {
			return u, err
		}
		if err := os.MkdirAll(string(dir), 0o700); err != nil {
			return 0, err
		}
		if err := os.Symlink(service, dir.link(u)); !errors.Is(err, fs.ErrExist) {
			return u, err
		}
	}
}

// Release lets other services have the users that a service has claimed.
func (dir Users) Release(service string) (err error) {
	links, _ := os.ReadDir(string(dir)) // none before the first claim
	for _, link := range links {
		path := filepath.Join(string(dir), link.Name())
		if holder, _ := os.Readlink(path); holder == service {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

// Has reports whether a service has claimed the user.
func (dir Users) Has(service string, u User) bool {
	holder, err := os.Readlink(dir.link(u))
	return err == nil && holder == service
}

func (dir Users) link(u User) string { return filepath.Join(string(dir), u.String()) }

func (u User) hasAccount() bool {
	_, noUser := user.LookupId(u.String())
	_, noGroup := user.LookupGroupId(u.String())
	return noUser == nil || noGroup == nil
}
