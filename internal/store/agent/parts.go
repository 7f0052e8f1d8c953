package agent

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"drover/internal/api"
	"drover/internal/store/seal"
)

// A revision with large zone files does not fit in one request to etcd. It is
// compressed, sealed and written in parts before the transaction that makes it
// a revision, so no reader sees half of it. Parts that a failed proposal could
// not take back go when another becomes the revision of their number.

const (
	partsPrefix = ownPrefix + "parts/"
	// maxInline is the most content that a revision holds itself, uncompressed.
	maxInline = 64 << 10
	partSize  = 1 << 20 // a third more once encoded, and etcd takes 2 MiB
)

// parts says where the data of a revision's box is. The zero value: in the box.
type parts struct {
	Upload string `json:"upload"` // tells apart nodes that try for one number
	Count  int    `json:"count"`
}

func partsKey(number int64) string { return fmt.Sprintf("%s%012d", partsPrefix, number) }

func (s storedRevision) partKey(i int) string {
	return fmt.Sprint(s.uploadPrefix(), i)
}

func (s storedRevision) uploadPrefix() string { return partsKey(s.Number) + "/" + s.Parts.Upload + "/" }

// dropOtherUploads deletes the parts that others have written for this number.
func (s storedRevision) dropOtherUploads() []clientv3.Op {
	own := s.uploadPrefix()
	return []clientv3.Op{
		clientv3.OpDelete(partsKey(s.Number), clientv3.WithRange(own)),
		clientv3.OpDelete(clientv3.GetPrefixRangeEnd(own), clientv3.WithRange(partsKey(s.Number+1))),
	}
}

// discardParts deletes the parts of what has not become a revision.
func (a *Agent) discardParts(ctx context.Context, s storedRevision) {
	if s.Parts.Upload == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	_, _ = a.kv.Delete(ctx, s.uploadPrefix(), clientv3.WithPrefix()) // else a later revision does
}

// store seals a revision's content, and writes its parts if it needs any.
func (a *Agent) store(ctx context.Context, revision api.Revision, key seal.Key, content []byte) (storedRevision, error) {
	if len(content) <= maxInline {
		return storedRevision{Revision: revision, Content: key.Seal(content)}, nil
	}
	var packed bytes.Buffer
	w, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed) // the level is valid, and a buffer takes everything
	_, _ = w.Write(content)
	_ = w.Close()
	box := key.Seal(packed.Bytes())
	s := storedRevision{Revision: revision, Content: seal.Box{Key: box.Key}, Parts: parts{Upload: rand.Text()}}
	for part := range slices.Chunk(box.Data, partSize) {
		err := a.retry(ctx, func(ctx context.Context) error {
			_, err := a.kv.Put(ctx, s.partKey(s.Parts.Count), encode(part))
			return err
		})
		if err != nil {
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
