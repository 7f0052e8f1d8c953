package agent

import (
	"context"
	"encoding/json"

	clientv3 "go.etcd.io/etcd/client/v3"

	"drover/internal/api"
	"drover/internal/store/wire"
)

// fetchRecord reads a record and the current revision from a quorum, at one instant.
func (a *Agent) fetchRecord(ctx context.Context, key string) (read wire.Fetched, err error) {
	err = a.retry(ctx, func(ctx context.Context) error {
		before := a.routed.get()
		response, err := a.kv.Txn(ctx).Then(clientv3.OpGet(recordPrefix+key), clientv3.OpGet(headKey)).Commit()
		if err != nil {
			return err
		} else if a.state.Load().Cluster != before {
			return errReplaced
		}
		read = wire.Fetched{Index: response.Header.Revision, Era: wire.Era(before.ID, before.Generation)}
		for _, kv := range response.Responses[0].GetResponseRange().Kvs {
			read.Version = kv.ModRevision
			if read.Value, err = decode[json.RawMessage](key, kv.Value); err != nil {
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

// put writes or deletes a record. If that names a version, it must still have it.
func (a *Agent) put(ctx context.Context, record wire.Record) (goal wire.Goal, err error) {
	key := recordPrefix + record.Key
	write := clientv3.OpDelete(key)
	if record.Value != nil {
		write = clientv3.OpPut(key, encode(record.Value))
	}
	var conditions []clientv3.Cmp
	if record.Version != nil {
		conditions = append(conditions, unchanged(key, *record.Version))
	}
	err = a.retry(ctx, func(ctx context.Context) error {
		response, err := a.kv.Txn(ctx).If(conditions...).Then(write).Commit()
		switch {
		case err != nil:
			return err
		case !response.Succeeded:
			return wire.ErrStale.Saying("the record %s has changed meanwhile", record.Key)
		case write.IsPut() || response.Responses[0].GetResponseDeleteRange().Deleted > 0: // else no node hears of anything
			goal.Index = response.Header.Revision
		}
		return nil
	})
	return goal, err
}
