package agent

import (
	"context"
	"encoding/json"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"drover/internal/api"
	"drover/internal/store/wire"
)

// fetchRecord reads a record, those below it and the current revision from a quorum, at one instant.
func (a *Agent) fetchRecord(ctx context.Context, key string) (read wire.Fetched, err error) {
	err = a.retry(ctx, func(ctx context.Context) error {
		before := a.routed.get()
		below := recordPrefix + key + "/"
		response, err := a.kv.Txn(ctx).Then(
			clientv3.OpGet(recordPrefix+key), clientv3.OpGet(headKey), clientv3.OpGet(below, clientv3.WithPrefix()),
		).Commit()
		if err != nil {
			return err
		} else if a.state.Load().Cluster != before {
			return errReplaced
		}
		read = wire.Fetched{Index: response.Header.Revision, Era: wire.Era(before.ID, before.Generation), Below: map[string]json.RawMessage{}}
		for _, kv := range response.Responses[0].GetResponseRange().Kvs {
			read.Version = kv.ModRevision
			if read.Value, err = decode[json.RawMessage](key, kv.Value); err != nil {
				return err
			}
		}
		for _, kv := range response.Responses[2].GetResponseRange().Kvs {
			if read.Below[string(kv.Key[len(below):])], err = decode[json.RawMessage](string(kv.Key), kv.Value); err != nil {
				return err
			}
		}
		for _, kv := range response.Responses[1].GetResponseRange().Kvs {
			read.Head, err = decode[api.Revision](headKey, kv.Value)
		}
		return err
	})
	return read, err
}

// writesPerGroup gets the most into a transaction: etcd allows 128 operations in
// one and in any nested one together.
const writesPerGroup = 64

func writeOf(record wire.Record) clientv3.Op {
	if record.Value == nil {
		return clientv3.OpDelete(recordPrefix + record.Key)
	}
	return clientv3.OpPut(recordPrefix+record.Key, encode(record.Value))
}

// put writes or deletes a record. If that names a version, it must still have it.
func (a *Agent) put(ctx context.Context, record wire.Record) (goal wire.Goal, err error) {
	writes := []clientv3.Op{writeOf(record)}
	for group := range slices.Chunk(record.With, writesPerGroup) {
		var nested []clientv3.Op
		for _, other := range group {
			nested = append(nested, writeOf(other))
		}
		writes = append(writes, clientv3.OpTxn(nil, nested, nil))
	}
	var conditions []clientv3.Cmp
	if record.Version != nil {
		conditions = append(conditions, unchanged(recordPrefix+record.Key, *record.Version))
	}
	err = a.retry(ctx, func(ctx context.Context) error {
		response, err := a.kv.Txn(ctx).If(conditions...).Then(writes...).Commit()
		switch {
		case err != nil:
			return err
		case !response.Succeeded:
			return wire.ErrStale.Saying("the record %s has changed meanwhile", record.Key)
		case record.Value != nil || len(record.With) > 0 || response.Responses[0].GetResponseDeleteRange().Deleted > 0: // else no node hears of anything
			goal.Index = response.Header.Revision
		}
		return nil
	})
	return goal, err
}
