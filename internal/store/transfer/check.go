package transfer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/storage/schema"

	"drover/internal/store/member"
)

// The layout of bbolt's files, which it keeps to itself.
const (
	boltMagic, boltMagicAt = 0xED0CDAED, 16

	pageHeaderSize, pageFlagsAt, pageCountAt = 16, 8, 10
	branchFlag                               = 1
	branchEntrySize, branchChildAt           = 16, 8
)

// A database is whole sectors. That is how etcd tells one with a checksum after it.
const sector, checksumSize = 512, 32

var errCutShort = errors.New("it is cut short; copy it again")

// ReadEtcd checks and reads a stock etcd's snapshot, or a copy of its database, which has no checksum.
func ReadEtcd(path string) (d Data, checksummed bool, err error) {
	file, err := os.Open(path)
	if err != nil {
		return d, false, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return d, false, err
	}
	checksummed = info.Size()%sector == checksumSize
	var magic [4]byte
	_, err = file.ReadAt(magic[:], boltMagicAt)
	switch {
	case info.Size() == 0:
		err = errors.New("it is empty")
	case err != nil || binary.NativeEndian.Uint32(magic[:]) != boltMagic:
		err = errors.New("it is neither a file of `etcdctl snapshot save` nor etcd's member/snap/db; if it is compressed, unpack it")
	case checksummed:
		err = member.Verify(path)
	case info.Size()%sector != 0:
		err = errCutShort
	}
	if err != nil {
		return d, false, err
	}
	if err := member.View(path, func(tx *bolt.Tx) error { return checkPages(tx, file, info.Size()) }); err != nil {
		return d, false, err
	}
	d, err = read(path, "")
	return d, checksummed, err
}

// checkPages makes sure that the buckets which are read are trees. bbolt would follow
// a loop until the process has no memory, and its own check can crash the process.
func checkPages(tx *bolt.Tx, file io.ReaderAt, size int64) error {
	if tx.Size() > size {
		return errCutShort
	}
	pageSize := int64(tx.DB().Info().PageSize)
	t := tree{file: file, pageSize: pageSize, seen: make([]bool, tx.Size()/pageSize)}
	if err := t.check(uint64(tx.Cursor().Bucket().Root())); err != nil {
		return err
	}
	for _, name := range [][]byte{schema.Key.Name(), schema.Lease.Name(), schema.Meta.Name()} {
		bucket := tx.Bucket(name)
		if bucket == nil {
			return member.ErrNotEtcd
		}
		if bucket.Root() == 0 { // a small one lies in its parent's page
			continue
		}
		if err := t.check(uint64(bucket.Root())); err != nil {
			return err
		}
	}
	return nil
}

type tree struct {
	file     io.ReaderAt
	pageSize int64
	seen     []bool // by page
}

func (t tree) check(root uint64) error {
	for pending := []uint64{root}; len(pending) > 0; pending = pending[1:] {
		page := pending[0]
		if page >= uint64(len(t.seen)) || t.seen[page] {
			return fmt.Errorf("the database is damaged: page %d is missing, or used twice", page)
		}
		t.seen[page] = true
		children, err := t.children(int64(page) * t.pageSize)
		if err != nil {
			return fmt.Errorf("the database is damaged: page %d: %w", page, err)
		}
		pending = append(pending, children...)
	}
	return nil
}

func (t tree) children(at int64) (pages []uint64, err error) {
	var header [pageHeaderSize]byte
	if _, err := t.file.ReadAt(header[:], at); err != nil {
		return nil, err
	}
	if binary.NativeEndian.Uint16(header[pageFlagsAt:]) != branchFlag {
		return nil, nil
	}
	entries := make([]byte, branchEntrySize*int(binary.NativeEndian.Uint16(header[pageCountAt:])))
	if len(entries) == 0 {
		return nil, errors.New("it leads nowhere")
	}
	if _, err := t.file.ReadAt(entries, at+pageHeaderSize); err != nil {
		return nil, err
	}
	for ; len(entries) > 0; entries = entries[branchEntrySize:] {
		pages = append(pages, binary.NativeEndian.Uint64(entries[branchChildAt:]))
	}
	return pages, nil
}
