package torture

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	clientv3 "go.etcd.io/etcd/client/v3"

	"drover/internal/lab/cluster"
	"drover/internal/lab/traffic"
)

// attemptTimeout is under TCP's first repeat of a SYN, so that an attempt tells
// of the moment at which it began.
const attemptTimeout = 900 * time.Millisecond

// load is what the clients do all the while.
type load struct {
	pulses  [flows]pulse
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	// Each write goes to the next node's gateway.
	stores [size]*clientv3.Client
	writes atomic.Int64
	mu     sync.Mutex
	acked  []string
}

// A pulse is the times at which one flow's attempts succeeded.
type pulse struct {
	mu      sync.Mutex
	answers []time.Time
	failure error // the last
}

func (c *Cluster) startLoad() (*load, error) {
	credentials, err := c.nodes[0].Credentials()
	if err != nil {
		return nil, err
	}
	l := &load{}
	for i, n := range c.nodes {
		if l.stores[i], err = cluster.StoreClient(c.client, credentials, n.IP()); err != nil {
			return nil, err
		}
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	get := func(ip netip.Addr) func(context.Context) error {
		return func(context.Context) error {
			_, err := traffic.Client{From: c.client, To: netip.AddrPortFrom(ip, 80), Timeout: c.scaled(attemptTimeout)}.Get()
			return err
		}
	}
	l.keep(connections, c.scaled(20*time.Millisecond), c.scaled(attemptTimeout), get(front))
	l.keep(connections6, c.scaled(40*time.Millisecond), c.scaled(attemptTimeout), get(front6))
	l.keep(outerConnections, c.scaled(40*time.Millisecond), c.scaled(attemptTimeout), get(outer))
	l.keep(queries, c.scaled(20*time.Millisecond), c.scaled(attemptTimeout), c.query)
	l.keep(requests, c.scaled(40*time.Millisecond), c.scaled(attemptTimeout), get(apps))
	l.keep(writes, c.scaled(100*time.Millisecond), c.scaled(2*time.Second), l.write)
	return l, nil
}

// keep begins an attempt at a steady pace, whatever became of the last.
func (l *load) keep(f flow, every, timeout time.Duration, attempt func(context.Context) error) {
	p := &l.pulses[f]
	l.running.Go(func() {
		for tick := time.Tick(every); l.ctx.Err() == nil; <-tick {
			l.running.Go(func() {
				ctx, cancel := context.WithTimeout(l.ctx, timeout)
				defer cancel()
				err := attempt(ctx)
				p.mu.Lock()
				defer p.mu.Unlock()
				if err != nil {
					p.failure = err
				} else {
					p.answers = append(p.answers, time.Now())
				}
			})
		}
	})
}

func (l *load) stop() {
	l.cancel()
	l.running.Wait()
	for _, store := range l.stores {
		_ = store.Close() // it only reports the cancelled context
	}
}

// ErrBroken is a connection that a gentle fault has broken.
var ErrBroken = errors.New("an open connection broke")

// holdConnection opens a connection through front. finish tries it, and closes it.
func (c *Cluster) holdConnection() (finish func() error, err error) {
	stream, err := traffic.Client{From: c.client, To: netip.AddrPortFrom(front, 80), Timeout: c.scaled(2 * time.Second)}.Stream()
	return func() error {
		defer stream.Close()
		if err := stream.Ping(); err != nil {
			return fmt.Errorf("%w: %w", ErrBroken, err)
		}
		return nil
	}, err
}

func (c *Cluster) query(ctx context.Context) error {
	conn, err := c.client.Dial(ctx, "udp", netip.AddrPortFrom(front, 53).String())
	if err != nil {
		return err
	}
	defer conn.Close()
	reply, _, err := new(dns.Client).ExchangeWithConnContext(ctx, new(dns.Msg).SetQuestion("api.lab.example.", dns.TypeA), &dns.Conn{Conn: conn})
	if err != nil {
		return err
	}
	if len(reply.Answer) != 1 || dns.Field(reply.Answer[0], 1) != front.String() {
		return fmt.Errorf("the answer is %v", reply.Answer)
	}
	return nil
}

const keyPrefix = "torture/"

func (l *load) write(ctx context.Context) error {
	number := l.writes.Add(1)
	key := fmt.Sprint(keyPrefix, number)
	if _, err := l.stores[number%size].Put(ctx, key, ""); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.acked = append(l.acked, key)
	return nil
}

// ballast writes more than etcd has set aside on a disk.
func (l *load) ballast(gateway int) {
	ctx, cancel := context.WithTimeout(l.ctx, time.Minute)
	defer cancel()
	for range 20 {
		_, _ = l.stores[gateway].Put(ctx, "ballast", string(make([]byte, 512<<10))) // the leader may end of it
	}
}

// writesKept asks every gateway for every key that the store has acknowledged.
func (l *load) writesKept(ctx context.Context) error {
	l.mu.Lock()
	acked := slices.Clip(l.acked)
	l.mu.Unlock()
	for i, store := range l.stores {
		response, err := store.Get(ctx, keyPrefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
		if err != nil {
			return fmt.Errorf("reading from the gateway of n%d: %w", i+1, err)
		}
		stored := make(map[string]bool, len(response.Kvs))
		for _, kv := range response.Kvs {
			stored[string(kv.Key)] = true
		}
		if lost := slices.IndexFunc(acked, func(key string) bool { return !stored[key] }); lost >= 0 {
			return final{fmt.Errorf("%w: n%d lacks %s", ErrWriteLost, i+1, acked[lost])}
		}
	}
	return nil
}

// awaitAnswers returns as soon as every flow has had an answer after a time.
func (l *load) awaitAnswers(ctx context.Context, after time.Time, within time.Duration) error {
	for deadline := time.Now().Add(within); ; time.Sleep(20 * time.Millisecond) {
		err := l.unanswered(after)
		if err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}

func (l *load) unanswered(after time.Time) (err error) {
	for f := range flows {
		p := &l.pulses[f]
		p.mu.Lock()
		if len(p.answers) == 0 || p.answers[len(p.answers)-1].Before(after) {
			err = errors.Join(err, fmt.Errorf("%v get no answer: %w", f, p.failure))
		}
		p.mu.Unlock()
	}
	return err
}

// outages returns each flow's longest time without an answer, from began to now.
func (l *load) outages(began time.Time) (o Outages) {
	for f := range flows {
		p := &l.pulses[f]
		p.mu.Lock()
		first, _ := slices.BinarySearchFunc(p.answers, began, time.Time.Compare)
		last := began
		for _, at := range append(slices.Clip(p.answers[first:]), time.Now()) {
			o[f], last = max(o[f], at.Sub(last)), at
		}
		p.mu.Unlock()
	}
	return o
}
