package control

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"drover/internal/store/wire"
)

// Tree is a record NAME and the records NAME/CHILD, as they were at one instant.
type Tree[T any] struct {
	Top   T
	Below map[string]T // by CHILD
}

// Tree reads from this node's copy of the records.
func (r *Reader[T]) Tree(c *Control, name string) Tree[T] {
	all := r.All(c)
	tree := Tree[T]{all[name], map[string]T{}}
	for key, value := range all {
		if child, below := strings.CutPrefix(key, name+"/"); below {
			tree.Below[child] = value
		}
	}
	return tree
}

// FetchTree reads from a quorum.
func (t Table[T]) FetchTree(ctx context.Context, c *Control, name string) (Tree[T], wire.Fetched, error) {
	top, read, err := t.Fetch(ctx, c, name)
	if err != nil {
		return Tree[T]{}, read, err
	}
	tree := Tree[T]{top, map[string]T{}}
	for child, data := range read.Below {
		var value T
		if err := json.Unmarshal(data, &value); err != nil {
			return Tree[T]{}, read, fmt.Errorf("the record %s%s/%s: %w", t, name, child, err)
		}
		tree.Below[child] = value
	}
	return tree, read, nil
}

// PutTree writes the top and some children, and deletes others, all or nothing.
// It fails unless the top still has this version.
func (t Table[T]) PutTree(ctx context.Context, c *Control, name string, changed Tree[T], removed []string, version int64) (err error) {
	record := wire.Record{Key: string(t) + name, Version: &version}
	if record.Value, err = json.Marshal(changed.Top); err != nil {
		return err
	}
	for child, value := range changed.Below {
		data, err := json.Marshal(value)
		if err != nil {
			return err
		}
		record.With = append(record.With, wire.Record{Key: record.Key + "/" + child, Value: data})
	}
	for _, child := range removed {
		record.With = append(record.With, wire.Record{Key: record.Key + "/" + child})
	}
	_, err = c.writer.Put(ctx, record)
	return err
}
