package store_test

import (
	"context"
	"sync"
	"testing"
	"time"
)

// kube-apiserver asks its watches for progress at each consistent read.
func TestProgressRequestsAmidWritesLeaveTheMemberServing(t *testing.T) {
	n := newNodes(t, 1, settings())[0]
	client := n.client(t, n.credentials(t, false))
	put(t, client, "key", "first")
	busy, stop := context.WithTimeout(t.Context(), 6*time.Second)
	defer stop()
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			for busy.Err() == nil {
				_, _ = client.Put(busy, "key", "next") // the last write below tells
			}
		})
		asker := n.client(t, n.credentials(t, false))
		clients.Go(func() {
			progress := asker.Watch(busy, "other")
			for asker.RequestProgress(busy) == nil {
				<-progress
			}
		})
	}
	clients.Wait()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	if _, err := client.Put(ctx, "key", "last"); err != nil {
		t.Fatalf("the store takes no more writes: %v", err)
	}
}
