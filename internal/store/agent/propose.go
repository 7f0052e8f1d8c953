package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"drover/internal/api"
	"drover/internal/store/seal"
	"drover/internal/store/wire"
)

// proposeRounds is how often a proposal may lose its number to another node's.
const proposeRounds = 20

// propose makes a revision. Unless it fails with wire.ErrUndecided, a failure
// means that it has made none.
func (a *Agent) propose(ctx context.Context, p wire.Proposal) (wire.Proposed, error) {
	for range proposeRounds {
		var head api.Revision
		var version int64
		err := a.retry(ctx, func(ctx context.Context) (err error) {
			head, version, err = get[api.Revision](ctx, a.kv, headKey)
			return err
		})
		switch {
		case err != nil:
			return wire.Proposed{}, unmade(err)
		case head.Digest == p.Digest:
			return wire.Proposed{Revision: head}, nil
		case p.Base != nil && !head.Is(*p.Base):
			return wire.Proposed{}, wire.ErrStale.Saying(
				"the cluster is at revision %d now, not %d: %s made it", head.Number, p.Base.Number, head.Node)
		}
		next := api.Revision{Number: head.Number + 1, Digest: p.Digest, Time: time.Now().UTC(), Node: a.inputs.Load().Self.Name, Note: p.Note}
		made, err := a.makeRevision(ctx, next, p.Content, version)
		if err != nil {
			return wire.Proposed{}, unmade(err)
		} else if made {
			return wire.Proposed{Revision: next, Changed: true}, nil
		}
	}
	return wire.Proposed{}, errors.New("no revision was made: other nodes keep making revisions")
}

// unmade takes the doubt out of a timeout that came before the deciding write.
func unmade(err error) error {
	if silent, ok := errors.AsType[unanswered](err); ok {
		return fmt.Errorf("the store does not answer, and no revision was made: %w", silent.cause)
	}
	return err
}

// makeRevision reports whether the revision got its number. The head must still have this version.
func (a *Agent) makeRevision(ctx context.Context, revision api.Revision, content []byte, version int64) (made bool, err error) {
	var key seal.Key
	err = a.retry(ctx, func(ctx context.Context) error {
		ring, err := a.updateRing(ctx, nil)
		if err != nil {
			return err
		}
		keys := ring.Keys(seal.Revisions, a.inputs.Load().Keys)
		if len(keys) == 0 {
			return errors.New("the secret has just changed")
		}
		key = keys[0]
		return nil
	})
	if err != nil {
		return false, err
	}
	stored, err := a.store(ctx, revision, key, content)
	if err == nil {
		made, err = a.commit(ctx, stored, version)
	}
	if !made && !errors.Is(err, wire.ErrUndecided) {
		a.discardParts(ctx, stored)
	}
	return made, err
}

// commit is the one write that makes a revision. An error of etcd does not say
// whether that was applied, so commit then reads whose the number is.
func (a *Agent) commit(ctx context.Context, stored storedRevision, version int64) (made bool, err error) {
	key, value := revisionKey(stored.Number), encode(stored)
	writes := []clientv3.Op{clientv3.OpPut(headKey, encode(stored.Revision)), clientv3.OpPut(key, value)}
	writes = append(writes, dropBefore(stored.Number-keptRevisions+1)...)
	writes = append(writes, stored.dropOtherUploads()...)
	inFlight, unread := false, false // a write may yet be applied; one may have been
	err = a.retry(ctx, func(ctx context.Context) error {
		response, writeErr := a.kv.Txn(ctx).If(unchanged(headKey, version)).Then(writes...).Commit()
		if writeErr == nil && response.Succeeded {
			made = true
			return nil
		}
		inFlight = inFlight || (writeErr != nil && !errors.Is(writeErr, rpctypes.ErrNoSpace))
		taken, err := a.kv.Get(ctx, key)
		unread = err != nil
		if unread {
			return err
		} else if len(taken.Kvs) == 0 {
			return writeErr
		}
		made = string(taken.Kvs[0].Value) == value
		return nil
	})
	if err != nil && (inFlight || unread) {
		err = wire.ErrUndecided.Saying(
			"the store stopped answering while it made revision %d, which may yet take effect; `drover config --history` tells once the store is back", stored.Number)
	}
	return made, err
}
