package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Handover gives a folder and what is in it to a user. What its former owner may
// have planted leads nowhere: symbolic links are not followed, and mounts,
// devices and files with a hard link outside the folder are left as they are.
type Handover struct {
	UID, GID uint32
	// Takes says whose files change hands.
	Takes func(uid uint32) bool

	folders map[inode]bool
	links   map[inode]uint32 // how many of a file's names have been met
	left    map[inode]string // files with names yet to be met
}

// inode is a file in one state. Moving a name ahead of the walk, to have it
// counted twice, changes the time.
type inode struct {
	major, minor uint32
	number       uint64
	changed      unix.StatxTimestamp
}

// Do returns the files that it left because of a hard link. dir itself may be a
// symbolic link, which only root can have made. It changes hands last.
func (h Handover) Do(ctx context.Context, dir string) (left []string, err error) {
	h.folders, h.links, h.left = map[inode]bool{}, map[inode]uint32{}, map[inode]string{}
	top, err := os.OpenFile(dir, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	stat, err := statx(int(top.Fd()))
	if err == nil {
		err = h.folder(ctx, int(top.Fd()), dir, stat)
	}
	for _, path := range h.left {
		left = append(left, path)
	}
	return left, err
}

func statx(fd int) (stat unix.Statx_t, err error) {
	err = unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, unix.STATX_BASIC_STATS, &stat)
	return stat, err
}

func (h Handover) folder(ctx context.Context, fd int, path string, stat unix.Statx_t) error {
	id := inode{major: stat.Dev_major, minor: stat.Dev_minor, number: stat.Ino}
	if h.folders[id] {
		return nil
	}
	h.folders[id] = true
	listing, err := unix.Openat(fd, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	dir := os.NewFile(uintptr(listing), path)
	names, err := dir.Readdirnames(0)
	dir.Close()
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := h.entry(ctx, fd, filepath.Join(path, name), stat); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return h.give(fd, path, stat)
}

// entry judges and changes a file through one descriptor, so it cannot be swapped in between.
func (h Handover) entry(ctx context.Context, dir int, path string, parent unix.Statx_t) error {
	fd, err := unix.Openat(dir, filepath.Base(path), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	defer unix.Close(fd)
	stat, err := statx(fd)
	switch kind := stat.Mode & unix.S_IFMT; {
	case err != nil:
		return fmt.Errorf("%s: %w", path, err)
	case isMount(stat, parent), kind == unix.S_IFBLK, kind == unix.S_IFCHR:
		return nil
	case kind == unix.S_IFDIR:
		return h.folder(ctx, fd, path, stat)
	case stat.Nlink > 1 && h.due(stat):
		id := inode{stat.Dev_major, stat.Dev_minor, stat.Ino, stat.Ctime}
		h.links[id]++
		if h.links[id] < stat.Nlink {
			h.left[id] = path
			return nil
		}
		delete(h.left, id)
	}
	return h.give(fd, path, stat)
}

func isMount(stat, parent unix.Statx_t) bool {
	if stat.Attributes_mask&unix.STATX_ATTR_MOUNT_ROOT != 0 { // from Linux 5.8
		return stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
	}
	return stat.Dev_major != parent.Dev_major || stat.Dev_minor != parent.Dev_minor
}

func (h Handover) due(stat unix.Statx_t) bool { return stat.Uid != h.UID && h.Takes(stat.Uid) }

func (h Handover) give(fd int, path string, stat unix.Statx_t) error {
	if !h.due(stat) {
		return nil
	}
	if err := unix.Fchownat(fd, "", int(h.UID), int(h.GID), unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
