package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"drover/internal/api"
	"drover/internal/disk"
	"drover/internal/store/seal"
	"drover/internal/store/wire"
	"drover/internal/wakeup"
)

const (
	// quorumWait rides out an election.
	quorumWait = 4 * time.Second
	retryFor   = 12 * time.Second
	awaitFor   = 15 * time.Second
)

// storedRevision is a revision at rest. All of its content is encrypted.
type storedRevision struct {
	api.Revision
	Content seal.Box `json:"content"`
	Parts   parts    `json:"parts,omitzero"`
}

func revisionKey(number int64) string { return fmt.Sprintf("%s%012d", revisionsPrefix, number) }

// get reads one value, and its version for unchanged. A missing one has version 0.
func get[T any](ctx context.Context, kv clientv3.KV, key string) (value T, version int64, err error) {
	response, err := kv.Get(ctx, key)
	if err != nil || len(response.Kvs) == 0 {
		return value, 0, err
	}
	value, err = decode[T](key, response.Kvs[0].Value)
	return value, response.Kvs[0].ModRevision, err
}

func unchanged(key string, version int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(key), "=", version)
}

// errorf makes a refusal, which trying again would not change.
func errorf(format string, args ...any) error {
	return &api.Refusal{Message: fmt.Sprintf(format, args...)}
}

func (a *Agent) needQuorum(ctx context.Context) error {
	if !a.changed.within(ctx, quorumWait, func() bool { return a.view().quorum() }) {
		return wire.ErrNoQuorum
	}
	return nil
}

// retry repeats a call, which must be safe to repeat, across a change of leader.
func (a *Agent) retry(ctx context.Context, call func(context.Context) error) error {
	for began := time.Now(); ; wakeup.Sleep(ctx, 100*time.Millisecond) {
		if err := a.needQuorum(ctx); err != nil {
			return err
		}
		attempt, cancel := context.WithTimeout(ctx, callTimeout)
		err := call(attempt)
		cancel()
		switch {
		case err == nil, errors.As(err, new(*api.Refusal)), errors.Is(err, disk.ErrNewer), errors.Is(err, seal.ErrNoKey):
			return err
		case errors.Is(err, rpctypes.ErrNoSpace) && time.Since(began) > retryFor:
			return errors.New("the store is at its quota, at which members of an earlier release refuse every write; upgrade them")
		case errors.Is(err, rpctypes.ErrNoSpace):
			_ = a.liftAlarm(ctx) // the next attempt tells
		case time.Since(began) > retryFor:
			return unanswered{err}
		}
	}
}

// unanswered is a call that has run out of time.
type unanswered struct{ cause error }

func (u unanswered) Error() string {
	return "the store does not answer, and the change may or may not have been made: " + u.cause.Error()
}

// fetch reads and decrypts one revision.
func (a *Agent) fetch(ctx context.Context, number int64) (wire.Revision, error) {
	stored, version, err := get[storedRevision](ctx, a.kv, revisionKey(number))
	if err != nil {
		return wire.Revision{}, err
	} else if version == 0 {
		return wire.Revision{}, errorf("there is no revision %d; `drover config --history` lists those that are kept", number)
	}
	ring, _, err := get[seal.Ring](ctx, a.kv, ringKey)
	if err != nil {
		return wire.Revision{}, err
	}
	secrets := a.inputs.Load().Keys
	content, err := stored.open(a.keyring.absorb(ring, secrets).Keys(seal.Revisions, secrets), func(key string) ([]byte, error) {
		// Each part has its own time, as a large revision has dozens.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
		defer cancel()
		part, _, err := get[[]byte](ctx, a.kv, key)
		return part, err
	})
	if errors.Is(err, seal.ErrNoKey) {
		err = fmt.Errorf("revision %d cannot be read: %w; install that secret as a second one, or apply a config", number, err)
	}
	return wire.Revision{Revision: stored.Revision, Content: content}, err
}

// readRevision reads a revision; 0 is the current one, if there is any.
func (a *Agent) readRevision(ctx context.Context, number int64) (revision wire.Revision, err error) {
	err = a.retry(ctx, func(ctx context.Context) error {
		head, _, err := get[api.Revision](ctx, a.kv, headKey)
		if number > 0 && err == nil {
			revision, err = a.fetch(ctx, number)
		} else if head.Number > 0 {
			if revision, err = a.fetch(ctx, head.Number); errors.Is(err, seal.ErrNoKey) {
				return nil // without its content, so that a new revision can replace it
			}
		}
		return err
	})
	return revision, err
}

func (a *Agent) listRevisions(ctx context.Context, _ api.None) (list []api.Revision, err error) {
	err = a.retry(ctx, func(ctx context.Context) error {
		response, err := a.kv.Get(ctx, revisionsPrefix, clientv3.WithPrefix())
		if err != nil {
			return err
		}
		list = make([]api.Revision, len(response.Kvs))
		for i, kv := range response.Kvs {
			if list[i], err = decode[api.Revision](string(kv.Key), kv.Value); err != nil {
				return err
			}
		}
		return nil
	})
	return list, err
}

// await returns when every node that is up has reached the goal or refused it,
// or when time is up, with the nodes on which it is not in effect.
func (a *Agent) await(ctx context.Context, goal wire.Goal) (lags []api.Lag, _ error) {
	a.peers.await(goal.Index)
	a.changed.notify()
	a.changed.within(ctx, awaitFor, func() bool {
		lags = nil
		settled, own := true, a.profile()
		for _, node := range a.inputs.Load().Nodes {
			c, answers := own, true
			if node.ID != own.ID {
				c, answers = a.peers.profile(node.ID)
			}
			lag := api.Lag{Node: node.Name}
			switch {
			case !answers && !node.Up:
				lag.Reason, lag.Down = "it is down", true
			case !answers:
				lag.Reason, settled = "its store process does not answer", false
			case c.Cluster != own.Cluster:
				lag.Reason, settled = "it does not belong to this store", false
			case c.Running.Revision < goal.Revision || c.Running.Index < goal.Index:
				lag.Reason, settled = "it has not caught up in "+awaitFor.String(), false
			case goal.Revision > 0 && c.Running.Error != "":
				lag.Reason = c.Running.Error
			default:
				continue
			}
			lags = append(lags, lag)
		}
		return settled
	})
	return lags, ctx.Err()
}
