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

// swap writes a record that must still have the version that the caller read.
func (a *Agent) swap(ctx context.Context, record wire.Record) (goal wire.Goal, err error) {
	key := recordPrefix + record.Key
	err = a.retry(ctx, func(ctx context.Context) error {
		response, err := a.kv.Txn(ctx).If(unchanged(key, *record.Version)).Then(clientv3.OpPut(key, encode(record.Value))).Commit()
		if err != nil {
			return err
		} else if !response.Succeeded {
			return wire.ErrStale.Saying("the record %s has changed meanwhile", record.Key)
		}
		goal.Index = response.Header.Revision
		return nil
	})
	return goal, err
}
