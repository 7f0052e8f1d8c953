package agent

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"slices"

	"drover/internal/api"
	"drover/internal/store/seal"
)

// A revision with large zone files does not fit in one request to etcd. It is
// compressed, sealed and written in parts before the transaction that makes it
// a revision, so no reader sees half of it. Parts that never became one go when
// the revision of their number does.

const (
	partsPrefix = ownPrefix + "parts/"
	partSize    = 1 << 20 // a third more once encoded, and etcd takes 2 MiB
)

// parts says where the data of a revision's box is. The zero value: in the box.
type parts struct {
	Upload string `json:"upload"` // tells apart nodes that try for one number
	Count  int    `json:"count"`
}

func partsKey(number int64) string { return fmt.Sprintf("%s%012d", partsPrefix, number) }

func (s storedRevision) partKey(i int) string {
	return fmt.Sprintf("%s/%s/%d", partsKey(s.Number), s.Parts.Upload, i)
}

// store seals a revision's content, and writes its parts if it needs any.
func (a *Agent) store(ctx context.Context, revision api.Revision, key seal.Key, content []byte) (storedRevision, error) {
	if len(content) <= partSize {
		return storedRevision{Revision: revision, Content: key.Seal(content)}, nil
	}
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed) // the level is valid, and a buffer takes everything
	_, _ = w.Write(content)
	_ = w.Close()
	box := key.Seal(packed.Bytes())
	s := storedRevision{Revision: revision, Content: seal.Box{Key: box.Key}, Parts: parts{Upload: rand.Text()}}
	for part := range slices.Chunk(box.Data, partSize) {
		if _, err := a.kv.Put(ctx, s.partKey(s.Parts.Count), encode(part)); err != nil {
			return s, err
		}
		s.Parts.Count++
	}
	return s, nil
}

// open returns the content. read finds a part by its key.
func (s storedRevision) open(keys []seal.Key, read func(key string) ([]byte, error)) ([]byte, error) {
	box := s.Content
	for i := range s.Parts.Count {
		part, err := read(s.partKey(i))
		if err != nil {
			return nil, err
		}
		box.Data = append(box.Data, part...)
	}
	content, err := box.Open(keys)
	if err != nil || s.Parts.Count == 0 {
		return content, err
	}
	r, err := gzip.NewReader(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}
