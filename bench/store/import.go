package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.uber.org/zap"
)

// About the objects of a large Kubernetes cluster.
const importedKeys, importedValue = 100_000, 5000

func largeImport(ctx context.Context, r *rig) (string, error) {
	if err := r.install(3, false, ""); err != nil {
		return "", err
	}
	n := r.nodes[0]
	file := filepath.Join(n.Dir(), "etcd.db")
	if err := fillEtcd(file); err != nil {
		return "", err
	}
	info, err := os.Stat(file)
	if err != nil {
		return "", err
	}
	if _, err := r.whole(ctx); err != nil {
		return "", err
	}
	clients, err := r.clients(ctx)
	if err != nil {
		return "", err
	}

	writing, stop := context.WithCancel(ctx)
	defer stop()
	pause := make(chan time.Duration, 1)
	go func() { pause <- longestPause(writing, clients[0]) }()
	began := time.Now()
	if _, err := n.CLI("store", "import", "--yes", file); err != nil {
		return "", err
	}
	imported := time.Since(began)
	if _, err := r.whole(ctx); err != nil {
		return "", err
	}
	whole := time.Since(began)
	stop()
	found, err := clients[2].Get(ctx, "/registry/", clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err != nil {
		return "", err
	}
	if found.Count != importedKeys {
		return "", fmt.Errorf("the store has %d of %d keys", found.Count, importedKeys)
	}

	began = time.Now()
	if _, err := n.CLI("store", "export", "--yes", file); err != nil {
		return "", err
	}
	return fmt.Sprintf("%d MiB imported in %.1f s, three voters after %.1f s, writes paused for %.1f s; exported in %.1f s",
		info.Size()>>20, imported.Seconds(), whole.Seconds(), (<-pause).Seconds(), time.Since(began).Seconds()), nil
}

// fillEtcd makes a database with etcd's own storage.
func fillEtcd(path string) error {
	database := backend.NewDefaultBackend(zap.NewNop(), path)
	leases := lease.NewLessor(zap.NewNop(), database, nil, lease.LessorConfig{})
	keys := mvcc.NewStore(zap.NewNop(), database, leases, mvcc.StoreConfig{})
	value, random := make([]byte, importedValue), rand.NewChaCha8([32]byte{})
	for i := range importedKeys {
		_, _ = random.Read(value) // it cannot fail
		keys.Put(fmt.Appendf(nil, "/registry/pods/default/pod-%d", i), value, lease.NoLease)
	}
	leases.Stop()
	return errors.Join(keys.Close(), database.Close())
}

// longestPause writes until ctx ends.
func longestPause(ctx context.Context, client *clientv3.Client) (longest time.Duration) {
	for ctx.Err() == nil {
		began := time.Now()
		_ = write(ctx, client) // a failure is a long pause
		longest = max(longest, time.Since(began))
		time.Sleep(50 * time.Millisecond)
	}
	return longest
}
