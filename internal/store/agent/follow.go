package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"drover/internal/api"
	"drover/internal/disk"
	"drover/internal/notice"
	"drover/internal/store/founding"
	"drover/internal/store/member"
	"drover/internal/store/seal"
	"drover/internal/store/wire"
	"drover/internal/wakeup"
)

// drover's keys. Every node follows those under livePrefix.
const (
	ownPrefix       = member.OwnPrefix
	livePrefix      = ownPrefix + "live/"
	headKey         = livePrefix + "head"
	ringKey         = livePrefix + "ring"
	recordPrefix    = livePrefix + "records/"
	revisionsPrefix = ownPrefix + "revisions/"

	valueFormat = 1
	callTimeout = 3 * time.Second
)

var errReplaced = errors.New("the store has just been replaced")

// envelope wraps every value that drover stores.
type envelope[T any] struct {
	Format int `json:"format"`
	Value  T   `json:"value"`
}

func encode[T any](value T) string {
	data, _ := json.Marshal(envelope[T]{valueFormat, value}) // plain data
	return string(data)
}

func decode[T any](key string, data []byte) (T, error) {
	var e envelope[T]
	if err := disk.Decode(data, valueFormat, &e); err != nil {
		return e.Value, fmt.Errorf("the store's record %s cannot be read: %w", key, err)
	}
	return e.Value, nil
}

// shared is the live keys as of one moment.
type shared struct {
	cluster founding.Cluster // blank until they have been read
	head    api.Revision
	ring    seal.Ring
	records wire.Records
}

func (s *shared) forgotten(node string) bool {
	return s.records.Values[wire.ForgottenPrefix+node] != nil
}

// follow passes every change of the live keys on to the keeper.
func (a *Agent) follow(ctx context.Context) {
	go a.keepRing(ctx)
	f := follower{Agent: a}
	for a.changed.until(ctx, time.Second, func() bool { return a.view().quorum() && a.routed.get() == a.state.Load().Cluster }) {
		err := f.watch(ctx)
		a.log.Debug("following the store afresh", "error", err)
		if errors.Is(err, disk.ErrNewer) || errors.Is(err, seal.ErrNoKey) {
			a.setFault(notice.StoreRecords, err)
			wakeup.Sleep(ctx, time.Second)
		}
		wakeup.Sleep(ctx, 100*time.Millisecond)
	}
}

type follower struct {
	*Agent
	cluster founding.Cluster // of the next two
	head    *api.Revision    // as last passed on
	records *wire.Records
}

// watch reads the live keys, and again after each change, until something fails.
// A compaction, by whomever, only makes it start over.
func (f *follower) watch(ctx context.Context) error {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	// Another generation may have the same numbers, or lower ones, so the keeper gets all anew.
	cluster := f.routed.get()
	if cluster != f.cluster {
		f.cluster, f.head, f.records = cluster, nil, nil
	}
	go func() {
		f.changed.until(ctx, time.Minute, func() bool { return f.state.Load().Cluster != cluster })
		cancel()
	}()
	revision, unread := f.read(ctx)
	if unread != nil {
		return unread
	}
	stream, err := pb.NewWatchClient(&f.upstream).Watch(ctx)
	if err != nil {
		return err
	}
	if err := stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{
		Key: []byte(livePrefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(livePrefix)), StartRevision: revision + 1,
	}}}); err != nil {
		return err
	}
	for {
		response, err := stream.Recv()
		switch n := len(response.GetEvents()); {
		case err != nil:
			return err
		case response.Canceled:
			return errors.New("the watch was canceled")
		case n > 0 && response.Events[n-1].Kv.ModRevision > revision:
			if revision, err = f.read(ctx); err != nil {
				return err
			}
			wakeup.Sleep(ctx, restAmong(len(f.inputs.Load().Nodes)))
		}
	}
}

func (f *follower) read(ctx context.Context) (revision int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	next := &shared{cluster: f.cluster}
	response, err := f.kv.Get(ctx, livePrefix, clientv3.WithPrefix())
	if err != nil {
		return 0, err
	}
	if f.state.Load().Cluster != f.cluster {
		return 0, errReplaced
	}
	next.records = wire.Records{Index: response.Header.Revision, Values: map[string]json.RawMessage{}}
	for _, kv := range response.Kvs {
		switch key := string(kv.Key); {
		case key == headKey:
			next.head, err = decode[api.Revision](key, kv.Value)
		case key == ringKey:
			next.ring, err = decode[seal.Ring](key, kv.Value)
		case strings.HasPrefix(key, recordPrefix):
			next.records.Values[key[len(recordPrefix):]], err = decode[json.RawMessage](key, kv.Value)
		}
		if err != nil {
			return 0, err
		}
	}
	if before := f.shared.Swap(next); !reflect.DeepEqual(before.ring, next.ring) {
		// The records' index tells other nodes that this gateway has the authority.
		f.keyring.absorb(next.ring, f.inputs.Load().Keys)
		_ = f.useAuthority() // keepRing tries again
	}
	f.changed.notify()
	if f.records == nil || f.records.Index != next.records.Index || !maps.EqualFunc(f.records.Values, next.records.Values, sameJSON) {
		f.records = &next.records
		f.out <- wire.Message{Records: f.records}
	}
	if f.head == nil || !f.head.Is(next.head) {
		// The keeper asks for the content, which here would hold up the reports behind it.
		if next.head.Number > 0 {
			_, err = f.fetch(ctx, next.head.Number) // to warn of one that cannot be read
		}
		if err == nil || errors.Is(err, seal.ErrNoKey) { // the keeper may have a successor
			f.out <- wire.Message{Head: &next.head}
		}
		if err != nil {
			return 0, err
		}
		f.head = &next.head
	}
	f.setFault(notice.StoreRecords, nil)
	return response.Header.Revision, nil
}

func sameJSON(a, b json.RawMessage) bool { return bytes.Equal(a, b) }
