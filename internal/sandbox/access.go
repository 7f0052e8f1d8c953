package sandbox

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Access is a use of a file, as its bit in a mode.
type Access fs.FileMode

// The uses of a file.
const (
	Run   Access = 1
	Write Access = 2
	Read  Access = 4
)

func (a Access) String() string {
	return map[Access]string{Run: "run", Write: "write", Read: "read"}[a]
}

// may goes by the mode alone, as the user is in no group and no access list.
func (u User) may(info fs.FileInfo, access Access) bool {
	mode, stat := info.Mode().Perm(), info.Sys().(*syscall.Stat_t)
	switch uint32(u) {
	case stat.Uid:
		mode >>= 6
	case stat.Gid:
		mode >>= 3
	}
	return mode&fs.FileMode(access) != 0
}

// Denies says, for each of the absolute paths that a process in the view could not
// use, why not. To write a file that does not exist is to make it.
func (v View) Denies(access Access, paths ...string) (reasons []string) {
	own, hidden, shown := PlacesOf(v.Own...), PlacesOf(v.Hidden...), PlacesOf(v.Shown...)
	for _, path := range PlacesOf(paths...) {
		entrance, reason := shown.nearest(path), ""
		switch {
		case own.nearest(path) != "":
		case len(hidden.nearest(path)) > len(entrance):
			reason = path + " is hidden from services"
		default:
			reason = v.User.denied(access, path, entrance)
		}
		if reason != "" {
			reasons = append(reasons, reason)
		}
	}
	return reasons
}

// denied goes by modes, but not by those of the folders above entrance.
func (u User) denied(access Access, path, entrance string) (reason string) {
	var last fs.FileInfo
	for _, step := range append([]string{"/"}, descent(path)...) {
		info, err := os.Stat(step)
		switch {
		case err != nil && access == Write && last != nil && last.IsDir() && !u.may(last, Write):
			return "it may not make " + path
		case err != nil:
			return "" // root would not find it either
		case step == path && !u.may(info, access):
			return fmt.Sprintf("it may not %s %s", access, path)
		case step != path && info.IsDir() && !u.may(info, Run) && (len(step) >= len(entrance) || !HasViews()):
			return fmt.Sprintf("%s is in the closed folder %s", path, step)
		}
		last = info
	}
	return ""
}

// GrantsRights reports whether a program is set-user-ID or has file capabilities,
// beyond that for low ports. Neither counts in a sandbox.
func GrantsRights(path string) bool {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return false
	}
	return info.Mode()&fs.ModeSetuid != 0 || fileCapabilities(path)&^CapabilitiesOf(unix.CAP_NET_BIND_SERVICE) != 0
}

// fileCapabilities returns those that setcap(8) has permitted a program.
func fileCapabilities(path string) Capabilities {
	// struct vfs_cap_data: a word of flags, then permitted and inheritable by turns.
	var attribute [24]byte
	_, _ = unix.Getxattr(path, "security.capability", attribute[:]) // most have none
	low, high := binary.LittleEndian.Uint32(attribute[4:]), binary.LittleEndian.Uint32(attribute[12:])
	return Capabilities(high)<<32 | Capabilities(low)
}
