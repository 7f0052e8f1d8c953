package config

import (
	"bytes"
	"encoding/pem"
	"io/fs"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

// LiveFile follows a file that is replaced while drover runs, such as a
// rotated token or certificate. It is safe for concurrent use.
type LiveFile struct {
	path string

	mu   sync.Mutex
	seen fs.FileInfo // the disk's file when last looked at; nil if it was absent
	data []byte
}

// Watch starts from the file's content in the bundle, unless the bundle lacks it or
// the disk has a newer one. It starts no goroutine, so there is nothing to close.
func (f *File) Watch() *LiveFile {
	live := &LiveFile{path: f.Path, data: f.Data}
	if info, err := os.Stat(f.Path); err == nil && f.Data != nil && (!f.changedSinceRead(info) || f.isOldCopy()) {
		live.seen = info
	}
	return live
}

func (f *File) isOldCopy() bool {
	data, err := readFile(f.Path, MaxFileSize)
	return err == nil && slices.Contains(f.Former, DigestOf(data))
}

// changedSinceRead goes by the inode's change time, which unlike the modification
// time is not carried over by `mv` or `cp -p`, and by that of a symbolic link.
func (f *File) changedSinceRead(info fs.FileInfo) bool {
	const tick = 20 * time.Millisecond // the kernel stamps files by a coarse clock
	newer := func(info fs.FileInfo) bool {
		stat, ok := info.Sys().(*syscall.Stat_t)
		return ok && changeTime(stat).After(f.ReadAt.Add(-tick))
	}
	link, err := os.Lstat(f.Path)
	return !f.ReadAt.IsZero() && (newer(info) || err == nil && newer(link))
}

// Bytes returns the last good content, which the caller must not change. It
// costs one stat call unless the file has changed. A file that is missing,
// unreadable, empty or half-written PEM is not good.
func (l *LiveFile) Bytes() []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	info, err := os.Stat(l.path)
	if err != nil || SameVersion(l.seen, info) {
		return l.data
	}
	data, err := readFile(l.path, MaxFileSize)
	if err != nil {
		return l.data
	}
	l.seen = info
	if data = asUTF8(data); canReplace(l.data, data) {
		l.data = data
	}
	return l.data
}

// SameVersion reports whether a file is as it was. Nil stands for a missing one.
func SameVersion(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

func canReplace(old, next []byte) bool {
	if len(bytes.TrimSpace(next)) == 0 {
		return false
	}
	if block, _ := pem.Decode(old); block == nil {
		return true
	}
	_, whole := pemBlocks(next)
	return whole
}

// pemBlocks returns the blocks in data, and whether there are some and none is
// damaged. (pem.Decode skips a damaged block in silence.)
func pemBlocks(data []byte) (blocks []*pem.Block, whole bool) {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	return blocks, len(blocks) > 0 && len(blocks) == bytes.Count(data, []byte("-----BEGIN "))
}

// Undated returns the check without the time at which its files were read, and without
// its delegate, for telling whether a reload has changed it.
func (c *Check) Undated() *Check {
	if c == nil {
		return nil
	}
	undated := *c
	undated.Delegate = nil
	for _, file := range []**File{&undated.CA, &undated.Cert, &undated.Key, &undated.Token} {
		if f := *file; f != nil {
			*file = &File{Path: f.Path, Data: f.Data}
		}
	}
	return &undated
}
