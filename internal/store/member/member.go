// Package member runs one etcd server in this process. It opens no port: its
// peers reach it through Handler, and its clients through Attach.
package member

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/config"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/etcdhttp"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.etcd.io/etcd/server/v3/features"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"

	"drover/internal/inbox"
	"drover/internal/wakeup"
)

// Tune sets etcd's process-wide settings. Call it once, before anything else.
func Tune() {
	// etcd preallocates two segments, of 64 MB each unless told.
	wal.SegmentSizeBytes = 8 << 20
}

// Options describe a member.
type Options struct {
	Log      *slog.Logger
	Dir      string
	Name     string // the node's
	Instance Instance
	Quota    func() int64 // asked at each write
	Token    string       // tells one generation's raft from another's
	// Join lists every member, this one included. Without it and without data,
	// the member founds a cluster.
	Join  []Instance
	Fence *Fence
}

// Member is a running etcd server.
type Member struct {
	Instance Instance
	Handler  http.Handler // raft and the rest of etcd's peer protocol

	server  *etcdserver.EtcdServer
	grpc    *grpc.Server
	clients *inbox.Listener
	quota   func() int64
	gate    gate
	writes  *semaphore.Weighted // those under way, or a pause
	own     ownSizes
	replay  uint64 // the index up to which it applies its own log at the start
}

// HasData reports whether a member has run in this folder.
func HasData(dir string) bool { return wal.Exist(filepath.Join(dir, "member", "wal")) }

// Start starts a member. It calls created once the data is on the disk and
// before the member speaks to any peer. Damaged data may end the process.
func Start(o Options, created func() error) (*Member, error) {
	logger := zapTo(o.Log)
	own := types.URLs{o.Instance.url()}
	peers := types.URLsMap{o.Name: own}
	for _, instance := range o.Join {
		if instance != o.Instance {
			peers[string(instance)] = types.URLs{instance.url()}
		}
	}
	server, err := etcdserver.NewServer(config.ServerConfig{
		Name: o.Name, DataDir: o.Dir, Logger: logger,
		PeerURLs: own, ClientURLs: own,
		InitialPeerURLsMap: peers, InitialClusterToken: o.Token, NewCluster: len(o.Join) == 0,

		// An election after 1 to 1.8 s, at half of etcd's usual idle traffic. A dead node's pods leave their Services only after it.
		TickMs: 200, ElectionTicks: 5, InitialElectionTickAdvance: true, PreVote: true,
		BackendBatchInterval: time.Second, // the log is synced on every write
		BackendFreelistType:  bolt.FreelistMapType,
		SnapshotCount:        2000, SnapshotCatchUpEntries: 1000, MaxSnapFiles: 2,
		MaxWALFiles: 0, // see purgeLog

		// The voter plan guards the quorum. etcd's own check would also refuse a
		// learner while a voter is down, which is when one is needed.
		StrictReconfigCheck: false,
		MaxLearners:         64, // must be the same on every member, for ever

		QuotaBackendBytes: -1, // see enforceQuota
		MaxTxnOps:         128, MaxRequestBytes: MaxRequest, MaxConcurrentStreams: math.MaxUint32,
		WatchProgressNotifyInterval: 5 * time.Second, // what kube-apiserver is usually given
		WarningApplyDuration:        time.Second, WarningUnaryRequestDuration: time.Second,
		AuthToken: "simple", BcryptCost: 10, TokenTTL: 300, Metrics: "basic",
		V2Deprecation:     config.V2DeprDefault,
		ServerFeatureGate: features.NewDefaultServerFeatureGate(string(o.Instance), logger),
	})
	if err != nil {
		return nil, err
	}
	replay, err := toReplay()
	if err == nil {
		err = created()
	}
	if err != nil {
		server.Cleanup()
		return nil, err
	}
	server.Start()
	server.GoAttach(func() { purgeLog(server) })
	fence := cmp.Or(o.Fence, new(Fence))
	m := &Member{
		Instance: o.Instance, Handler: etcdhttp.NewPeerHandler(logger, server),
		server: server, clients: inbox.New(), quota: o.Quota, gate: gate{turn: make(chan struct{}, 1)}, replay: replay,
		writes: semaphore.NewWeighted(allWrites),
	}
	m.grpc = v3rpc.Server(server, nil, fence.unary,
		grpc.ChainUnaryInterceptor(m.awaitPause, m.enforceQuota, padLog(server), failLostWrites(server)),
		grpc.ChainStreamInterceptor(fence.stream))
	go func() { _ = m.grpc.Serve(m.clients) }() // until Stop
	return m, nil
}

// Attach serves etcd's whole client API on a connection.
func (m *Member) Attach(conn net.Conn) { m.clients.Put(conn) }

// Stop passes on the lead, if the member has it, and stops.
func (m *Member) Stop() {
	if m.Leads() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		go func() {
			defer cancel()
			_ = m.server.TryTransferLeadershipOnShutdown() // else there is an election
		}()
		<-ctx.Done()
	}
	m.server.HardStop()
	m.grpc.Stop()
}

// Stopped reports whether the server has ended, as it does when it is removed.
func (m *Member) Stopped() bool { return wakeup.Closed(m.server.StopNotify()) }

// Serving reports whether the member has joined and knows a leader. etcd's own
// word for that comes seconds late when a member is sent a snapshot.
func (m *Member) Serving() bool {
	self := m.server.Cluster().Member(m.server.MemberID())
	// A joiner starts from a made-up list in which all have names and votes. Only
	// the real one has client URLs.
	return self != nil && len(self.ClientURLs) > 0 && m.server.Lead() != 0 && !m.Stopped()
}

// Leads reports whether this member is the leader.
func (m *Member) Leads() bool { return m.Serving() && m.server.Leader() == m.server.MemberID() }

// Changed waits for the member to become ready, to stop, or to see a new leader.
func (m *Member) Changed(ctx context.Context) {
	ready := m.server.ReadyNotify()
	if wakeup.Closed(ready) {
		ready = nil
	}
	select {
	case <-ready:
	case <-m.server.LeaderChangedNotify():
	case <-m.server.StopNotify():
	case <-ctx.Done():
	}
}

// Entry is one line of the member list.
type Entry struct {
	ID       uint64   `json:"id"`
	Instance Instance `json:"seat"`
	Learner  bool     `json:"learner,omitempty"`
	Name     string   `json:"name,omitempty"` // empty until it has started
}

// Entries returns the member list as this member knows it.
func (m *Member) Entries() []Entry {
	var entries []Entry
	for _, e := range m.server.Cluster().Members() {
		entries = append(entries, Entry{uint64(e.ID), InstanceOf(e.PeerURLs[0]), e.IsLearner, e.Name})
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Instance, b.Instance) })
	return entries
}

// Term is the member's raft term.
func (m *Member) Term() uint64 { return m.server.Term() }

// Usage is how much a member holds.
type Usage struct {
	Revision int64 `json:"revision"`
	Size     int64 `json:"size"`
	InUse    int64 `json:"in_use"`
	Quota    int64 `json:"quota"`
	// Thinned says that the database is full, and that a defragmentation may make room.
	Thinned bool `json:"thinned,omitempty"`
}

// Usage reads the database's counters. It waits while the disk does.
func (m *Member) Usage() Usage {
	backend := m.server.Backend()
	return Usage{m.server.KV().Rev(), backend.Size(), backend.SizeInUse(), m.quota(), m.gate.thinned.Load()}
}

// AddLearner gives an instance an entry.
func (m *Member) AddLearner(ctx context.Context, instance Instance) error {
	now := time.Now()
	_, err := m.server.AddMember(ctx, *membership.NewMemberAsLearner("", types.URLs{instance.url()}, "", &now))
	return err
}

// Promote gives a learner a vote, if it has caught up.
func (m *Member) Promote(ctx context.Context, id uint64) error {
	_, err := m.server.PromoteMember(ctx, id)
	return err
}

// Remove deletes an entry.
func (m *Member) Remove(ctx context.Context, id uint64) error {
	_, err := m.server.RemoveMember(ctx, id)
	return err
}

// HandOver makes another voter the leader.
func (m *Member) HandOver(ctx context.Context, id uint64) error {
	return m.server.MoveLeader(ctx, m.server.Lead(), id)
}
