package config

import (
	"bytes"
	"encoding/pem"
	"io/fs"
	"os"
	"sync"
)

// LiveFile follows a file that is replaced while drover runs, such as a
// rotated token or certificate. It is safe for concurrent use.
type LiveFile struct {
	path string

	mu   sync.Mutex
	seen fs.FileInfo // the disk's file when last looked at; nil if it was absent
	data []byte
}

// Watch starts from the file's content in the bundle, whatever the disk holds
// now. It starts no goroutine, so there is nothing to close.
func (f *File) Watch() *LiveFile {
	live := &LiveFile{path: f.Path, data: f.Data}
	if info, err := os.Stat(f.Path); err == nil {
		live.seen = info
	}
	return live
}

// Bytes returns the last good content, which the caller must not change. It
// costs one stat call unless the file has changed. A file that is missing,
// unreadable, empty or half-written PEM is not good.
func (l *LiveFile) Bytes() []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	info, err := os.Stat(l.path)
	if err != nil || sameVersion(l.seen, info) {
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

func sameVersion(a, b fs.FileInfo) bool {
	return a != nil && os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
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
