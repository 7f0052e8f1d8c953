package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"drover/internal/store/wire"
)

// fill writes batches of keys as an outside client, until the store refuses.
func fill(t *testing.T, a *Agent, value string) {
	for batches := 0; ; batches++ {
		puts := make([]clientv3.Op, 128)
		for j := range puts {
			puts[j] = clientv3.OpPut(fmt.Sprintf("outside/%d/%d/%d", j%4, batches, j), value)
		}
		_, err := a.kv.Txn(t.Context()).Then(puts...).Commit()
		if errors.Is(err, rpctypes.ErrNoSpace) {
			return
		} else if batches > 2000 || err != nil {
			t.Fatalf("batch %d: %v", batches, err)
		}
	}
}

func TestAFullStoreReopensWithNobodyWriting(t *testing.T) {
	for name, deleted := range map[string]string{"all keys": "outside/", "a few keys of every page": "outside/0/"} {
		t.Run(name, func(t *testing.T) {
			a, value := leading(t), strings.Repeat("x", 400)
			fill(t, a, value)
			must(a.kv.Delete(t.Context(), deleted, clientv3.WithPrefix()))
			runLoop(t, a.keepUp)
			hurry(t, a, "room", func() bool { return !a.etcd.Load().Full() })
			must(a.kv.Put(t.Context(), "outside/k", value))
		})
	}
}

func raiseAlarm(t *testing.T, a *Agent) {
	request := &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: 7, Alarm: pb.AlarmType_NOSPACE}
	must(pb.NewMaintenanceClient(&a.upstream).Alarm(t.Context(), request))
}

func TestAnEarlierReleasesAlarmStopsNothing(t *testing.T) {
	a := leading(t)
	raiseAlarm(t, a)
	if made := must(a.propose(t.Context(), wire.Proposal{Digest: "a"})); !made.Changed {
		t.Errorf("made %+v", made)
	}
	raiseAlarm(t, a)
	runLoop(t, a.keepUp)
	hurry(t, a, "an outside client's write", func() bool {
		_, err := a.kv.Put(t.Context(), "outside/k", "v")
		return err == nil
	})
}

// misreporting passes every call on to etcd, and lets after replace the outcome.
type misreporting struct {
	grpc.ClientConnInterface
	after func(request any) error
}

func (m misreporting) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	if err := m.ClientConnInterface.Invoke(ctx, method, request, reply, opts...); err != nil {
		return err
	}
	return m.after(request)
}

func TestAProposalTellsWhetherItMadeARevision(t *testing.T) {
	a := leading(t)
	honest := a.kv
	commits := func(request any) bool {
		txn, ok := request.(*pb.TxnRequest)
		return ok && string(txn.Compare[0].Key) == headKey
	}
	misreport := func(after func(request any) error) {
		a.kv = clientv3.NewKVFromKVClient(pb.NewKVClient(misreporting{&a.upstream, after}), nil)
	}
	for _, failure := range []error{rpctypes.ErrGRPCNoSpace, rpctypes.ErrGRPCTimeout} {
		misreport(func(request any) error {
			if !commits(request) {
				return nil
			}
			a.kv = honest // and another revision follows at once
			must(a.propose(t.Context(), wire.Proposal{Digest: "another"}))
			return failure
		})
		base := must(a.readRevision(t.Context(), 0)).Revision
		made, err := a.propose(t.Context(), wire.Proposal{Digest: "mine", Base: &base})
		if err != nil || !made.Changed || made.Revision.Number != base.Number+1 {
			t.Errorf("applied and answered with %q: %+v, %v", failure, made, err)
		}
	}

	misreport(func(request any) error {
		if commits(request) {
			a.stopEtcd()
			return rpctypes.ErrGRPCTimeout
		}
		return nil
	})
	if _, err := a.propose(t.Context(), wire.Proposal{Digest: "last"}); !errors.Is(err, wire.ErrUndecided) {
		t.Errorf("applied as the quorum went: %v", err)
	}
}
