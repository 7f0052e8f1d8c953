package store_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"drover/internal/store/wire"
)

func TestNoWriteFailsWhenTheLeaderStops(t *testing.T) {
	const writersPerNode = 8
	nodes := newNodes(t, 3, settings())
	config := nodes[0].credentials(t, false)
	name := nodes[0].Report().Store.Leader
	at := slices.IndexFunc(nodes, func(n *node) bool { return n.inputs.Self.Name == name })
	leader := nodes[at]
	rest := slices.Delete(nodes, at, at+1)

	writing, stop := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	var written atomic.Int64
	for _, n := range rest {
		client := n.client(t, config)
		for i := range writersPerNode {
			writers.Go(func() {
				for writing.Err() == nil {
					if _, err := client.Put(t.Context(), fmt.Sprint(i), "x"); err != nil {
						t.Errorf("a write through %s: %v", n.inputs.Self.Name, err)
						return
					}
					written.Add(1)
				}
			})
		}
	}
	goOn := func(what string) {
		goal := written.Load() + 200
		rest[0].await(t, what, func(wire.Report) bool { return written.Load() > goal || t.Failed() })
	}
	goOn("writes")
	leader.stop()
	goOn("writes under the next leader")
}
