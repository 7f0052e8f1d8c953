package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"drover/internal/lab/cluster"
)

func coldStart(ctx context.Context, r *rig) (string, error) {
	discover := r.IntN(2) == 0
	if err := errors.Join(r.install(5, discover, ""), r.split()); err != nil {
		return "", err
	}
	// A founding takes about two seconds from the last start, so the faults
	// reach from before it to after it.
	partitions, cuts := 1, 0
	for step := range 14 {
		var err error
		switch node, fault := r.nodes[r.IntN(5)], r.IntN(10); {
		case fault < 2:
			err, partitions = r.split(), partitions+1
		case fault < 3 && node.Alive():
			err, cuts = errors.Join(node.PowerOff(), node.Boot()), cuts+1
		case fault < 7:
			err = r.Heal()
		}
		if step < 5 {
			err = errors.Join(err, r.nodes[step].Boot())
		}
		r.pause(900 * time.Millisecond)
		if err != nil {
			return "", err
		}
	}
	early, err := storesSeen(r)
	if err := errors.Join(err, r.Heal()); err != nil {
		return "", err
	}
	status, err := r.whole(ctx)
	if err != nil {
		return "", err
	}
	seen, err := storesSeen(r)
	if err != nil || !slices.Equal(seen, []string{status.Store.ID}) || status.Store.Generation != 1 {
		return "", errors.Join(err, fmt.Errorf("the stores %v were founded, and the nodes run %+v", seen, status.Store))
	}
	when := "after"
	if len(early) > 0 {
		when = "amid"
	}
	return fmt.Sprintf("one store, founded %s %d partitions and %d power cuts (discovery: %v)", when, partitions, cuts, discover), nil
}

// storesSeen lists the IDs that any node has logged founding or has on its disk.
func storesSeen(r *rig) (ids []string, err error) {
	pattern := regexp.MustCompile(`(?:founded the store |"cluster":\{"id":")(\w+)`)
	for _, n := range r.nodes {
		state, err := os.ReadFile(filepath.Join(n.DataDir(), "store", "state.json"))
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
		for _, match := range pattern.FindAllStringSubmatch(n.Keeper.Log()+string(state), -1) {
			ids = append(ids, match[1])
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

func quorum(ctx context.Context, r *rig) (string, error) {
	discover := r.IntN(2) == 0
	if err := r.install(3, discover, ""); err != nil {
		return "", err
	}
	for i, n := range r.nodes {
		if i > 0 {
			r.pause(time.Second)
		}
		if err := n.Start(); err != nil {
			return "", err
		}
	}
	began := time.Now()
	lacks := func(n *cluster.Node) bool {
		status, _ := n.Ask(ctx) // a node that is starting has no quorum either
		return !status.Store.Quorum
	}
	for slices.ContainsFunc(r.nodes, lacks) && time.Since(began) < patience {
		time.Sleep(50 * time.Millisecond)
	}
	first := time.Since(began)
	_, err := r.whole(ctx)
	return fmt.Sprintf("a quorum after %.1f s, three voters after %.1f s (discovery: %v)", first.Seconds(), time.Since(began).Seconds(), discover), err
}
