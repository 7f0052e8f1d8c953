package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/anishathalye/porcupine"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const faultRounds = 10

type kind int

const (
	get kind = iota
	put
	swap
)

// request is one operation on a register. Every written value is new.
type request struct {
	kind            kind
	key, old, value string
}

type outcome struct {
	value            string // of a get, or of a swap that failed
	swapped, unknown bool
}

func registers() porcupine.Model {
	return porcupine.Model{
		Partition: func(history []porcupine.Operation) (parts [][]porcupine.Operation) {
			byKey := map[string][]porcupine.Operation{}
			for _, op := range history {
				key := op.Input.(request).key
				byKey[key] = append(byKey[key], op)
			}
			for _, part := range byKey {
				parts = append(parts, part)
			}
			return parts
		},
		Init: func() any { return "" },
		Step: func(state, input, output any) (bool, any) {
			switch in, out := input.(request), output.(outcome); {
			case in.kind == get:
				return out.value == state, state
			case in.kind == put:
				return true, in.value
			case in.old == state:
				return out.swapped || out.unknown, in.value
			default:
				return out.unknown || (!out.swapped && out.value == state), state
			}
		},
	}
}

func linearizable(ctx context.Context, r *rig) (string, error) {
	if err := r.install(3, false, ""); err != nil {
		return "", err
	}
	if _, err := r.whole(ctx); err != nil {
		return "", err
	}
	clients, err := r.clients(ctx)
	if err != nil {
		return "", err
	}
	load, stop := context.WithCancel(ctx)
	defer stop()
	began, histories := time.Now(), make([][]porcupine.Operation, 2*len(clients))
	var running sync.WaitGroup
	for id := range histories {
		random := rand.New(rand.NewPCG(r.Uint64(), 0))
		running.Go(func() { histories[id] = operate(load, clients[id%len(clients)], id, random, began) })
	}
	for round := 0; round < faultRounds && err == nil; round++ {
		err = r.disturb(ctx, round)
	}
	stop()
	running.Wait()
	if err != nil {
		return "", err
	}
	history, unknown := dropUnseen(slices.Concat(histories...))
	if verdict := porcupine.CheckOperationsTimeout(registers(), history, 2*time.Minute); verdict != porcupine.Ok || len(history) < 100 {
		return "", fmt.Errorf("the verdict on %d operations is %s", len(history), verdict)
	}
	// The same history with one stale read must fail, or the check proves nothing.
	read := slices.IndexFunc(history, func(op porcupine.Operation) bool {
		return op.Input.(request).kind == get && op.Call > int64(10*time.Second)
	})
	history[read].Output = outcome{}
	if porcupine.CheckOperationsTimeout(registers(), history, time.Minute) == porcupine.Ok {
		return "", errors.New("the check accepts a stale read")
	}
	return fmt.Sprintf("linearizable: %d operations, and %d writes without an answer, across %d faults", len(history), unknown, faultRounds), nil
}

// disturb causes one fault, mostly on the leader, and mends it.
func (r *rig) disturb(ctx context.Context, round int) error {
	status, err := r.whole(ctx)
	if err != nil {
		return err
	}
	victim := r.nodes[r.IntN(len(r.nodes))]
	for _, n := range r.nodes {
		if n.Name == status.Store.Leader && r.IntN(3) > 0 {
			victim = n
		}
	}
	r.pause(time.Second)
	mend := r.Heal
	switch round % 5 {
	case 0:
		err = victim.PowerOff()
	case 1:
		err, mend = victim.SignalAll(syscall.SIGSTOP), func() error { return victim.SignalAll(syscall.SIGCONT) }
	case 2:
		for _, n := range r.nodes {
			if n != victim {
				err = errors.Join(err, r.Cut(victim.Host, n.Host), r.Cut(n.Host, victim.Host))
			}
		}
	case 3:
		err = r.split()
	case 4: // every etcd at once
		for _, n := range r.nodes {
			pids, _ := n.Stores()
			for _, pid := range pids {
				err = errors.Join(err, syscall.Kill(pid, syscall.SIGKILL))
			}
		}
	}
	time.Sleep(3 * time.Second)
	r.pause(2 * time.Second)
	return errors.Join(err, mend())
}

func operate(ctx context.Context, client *clientv3.Client, id int, random *rand.Rand, began time.Time) (history []porcupine.Operation) {
	last := map[string]string{}
	for i := 0; ctx.Err() == nil; i++ {
		in := request{kind: kind(max(0, random.IntN(4)-1)), key: fmt.Sprint("k", random.IntN(3)), value: fmt.Sprint(id, ".", i)}
		if in.old = last[in.key]; in.kind == swap && in.old == "" {
			in.kind = put
		}
		call := time.Since(began)
		out, err := perform(ctx, client, in)
		op := porcupine.Operation{ClientId: id, Input: in, Output: out, Call: int64(call), Return: int64(time.Since(began))}
		if err != nil { // it may yet take effect, at any time
			op.Output, op.Return = outcome{unknown: true}, math.MaxInt64
			time.Sleep(100 * time.Millisecond)
		}
		if err == nil || in.kind != get {
			history = append(history, op)
		}
		if in.kind == get {
			last[in.key] = out.value
		}
		time.Sleep(15 * time.Millisecond)
	}
	return history
}

func perform(ctx context.Context, client *clientv3.Client, in request) (out outcome, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	switch in.kind {
	case get:
		var response *clientv3.GetResponse
		if response, err = client.Get(ctx, in.key); err == nil && len(response.Kvs) > 0 {
			out.value = string(response.Kvs[0].Value)
		}
	case put:
		_, err = client.Put(ctx, in.key, in.value)
	case swap:
		var response *clientv3.TxnResponse
		same := clientv3.Compare(clientv3.Value(in.key), "=", in.old)
		if response, err = client.Txn(ctx).If(same).Then(clientv3.OpPut(in.key, in.value)).Else(clientv3.OpGet(in.key)).Commit(); err == nil {
			out.swapped = response.Succeeded
			for _, kv := range response.Responses[0].GetResponseRange().GetKvs() {
				out.value = string(kv.Value)
			}
		}
	}
	return out, err
}

// dropUnseen counts the writes without an answer, and keeps the search small by
// dropping those that nobody read: a history is linearizable with them if and
// only if it is without.
func dropUnseen(history []porcupine.Operation) (kept []porcupine.Operation, unknown int) {
	seen := map[string]bool{}
	for _, op := range history {
		seen[op.Output.(outcome).value] = true
	}
	for _, op := range history {
		out := op.Output.(outcome)
		if out.unknown {
			unknown++
		}
		if !out.unknown || seen[op.Input.(request).value] {
			kept = append(kept, op)
		}
	}
	return kept, unknown
}
