package member

import (
	"log/slog"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

func TestASnapshotDoesNotMakeHistoryFillTheStore(t *testing.T) {
	t.Chdir(t.TempDir())
	m, err := Start(Options{
		Log: slog.New(slog.DiscardHandler), Dir: "data", Name: "n1", Instance: "abcdefgh", Token: "test",
		Quota: func() int64 { return 4 << 20 },
	}, func() error { return nil })
	if err != nil {
		t.Fatal(err)
	}
	defer m.Stop()
	<-m.server.ReadyNotify()
	request := &pb.PutRequest{Key: []byte("same"), Value: make([]byte, 512<<10)}
	for range 10 {
		if _, err := m.server.Put(t.Context(), request); err != nil {
			t.Fatal(err)
		}
	}
	snapshot := m.server.Backend().Snapshot()
	time.AfterFunc(500*time.Millisecond, func() { _ = snapshot.Close() })
	if err := m.admit(t.Context(), outsideCost(request)); err != nil {
		t.Fatal(err)
	}
	m.gate.writing.Done()
}
