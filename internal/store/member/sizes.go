package member

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
)

const (
	// OwnPrefix begins drover's keys. All others are outside clients'.
	OwnPrefix = "drover/"
	// OutsidePrefix is put before each of those.
	OutsidePrefix = "outside/"
)

// ownSizes remembers how large drover's values are, so that each is read once.
type ownSizes struct {
	mu    sync.Mutex
	known map[keyVersion]int64
	total atomic.Int64 // as of the last OwnSizes
}

type keyVersion struct {
	key      string
	revision int64
}

// OwnSizes returns the bytes that each of drover's keys takes on this member.
func (m *Member) OwnSizes(ctx context.Context) (map[string]int64, error) {
	m.own.mu.Lock()
	defer m.own.mu.Unlock()
	sizes, known, total := map[string]int64{}, map[keyVersion]int64{}, int64(0)
	err := m.whileRunning(func() error {
		end := clientv3.GetPrefixRangeEnd(OwnPrefix)
		listed, err := m.server.KV().Range(ctx, []byte(OwnPrefix), []byte(end), mvcc.RangeOptions{FastKeysOnly: true})
		if err != nil {
			return err
		}
		for _, kv := range listed.KVs {
			version := keyVersion{string(kv.Key), kv.ModRevision}
			size, ok := m.own.known[version]
			if !ok {
				read, err := m.server.KV().Range(ctx, kv.Key, nil, mvcc.RangeOptions{})
				if err != nil {
					return err
				} else if len(read.KVs) == 0 {
					continue // it has just been deleted
				}
				size = int64(WriteOverhead + len(kv.Key) + len(read.KVs[0].Value))
			}
			sizes[version.key], known[version] = size, size
			total += size
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	m.own.known = known
	m.own.total.Store(total)
	return sizes, nil
}

func (m *Member) countKeys(ctx context.Context) (count int64, err error) {
	err = m.whileRunning(func() error {
		all, err := m.server.KV().Range(ctx, []byte{0}, []byte{}, mvcc.RangeOptions{CountOnly: true})
		if err == nil {
			count = int64(all.Count)
		}
		return err
	})
	return count, err
}

// whileRunning keeps etcd from closing its database under use.
func (m *Member) whileRunning(use func() error) error {
	result := make(chan error, 1)
	m.server.GoAttach(func() { result <- use() })
	select {
	case err := <-result:
		return err
	case <-m.server.StopNotify(): // comes after all that was attached has ended
		return errors.New("etcd stopped")
	}
}
