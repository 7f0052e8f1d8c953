package pglab

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"drover/internal/lab"
	"drover/internal/wakeup"
)

const (
	// Each row takes the next free number, so two primaries would confirm the same one.
	insert = `LOCK ledger; INSERT INTO ledger SELECT coalesce(max(number), 0) + 1, %d FROM ledger RETURNING number`

	writeEvery   = 25 * time.Millisecond
	writeTimeout = 2 * time.Second
)

// Ledger is a write loop at the floating address, and one on each machine that goes
// straight to its own server. Those find a primary that the balancers have left.
type Ledger struct {
	db       *Database
	stop     context.CancelFunc
	writing  sync.WaitGroup
	attempts atomic.Int64

	mu        sync.Mutex
	confirmed []row
	last      time.Time // when the floating address last confirmed a row
	gap       time.Duration
}

type row struct {
	number  string
	attempt int64
}

// Write starts the loops, and waits for the first row.
func (d *Database) Write(ctx context.Context) (*Ledger, error) {
	if _, err := d.Query(ctx, PrimaryPort, "CREATE TABLE IF NOT EXISTS ledger (number bigint PRIMARY KEY, attempt bigint)"); err != nil {
		return nil, err
	}
	writing, stop := context.WithCancel(ctx)
	l := &Ledger{db: d, stop: stop}
	l.writing.Go(func() { l.write(writing, d.Client, netip.AddrPortFrom(d.Address, PrimaryPort)) })
	for _, host := range d.Hosts {
		l.writing.Go(func() { l.write(writing, host, netip.AddrPortFrom(host.IP(), ServerPort)) })
	}
	if _, err := l.Outage(ctx); err != nil {
		l.Stop()
		return nil, err
	}
	return l, nil
}

func (l *Ledger) write(ctx context.Context, from *lab.Host, to netip.AddrPort) {
	var conn *pgconn.PgConn
	for wakeup.Sleep(ctx, writeEvery) {
		try, cancel := context.WithTimeout(ctx, writeTimeout)
		if conn == nil || conn.IsClosed() {
			conn, _ = l.db.connect(try, from, to) // the next turn tries again
		}
		if conn != nil {
			l.insert(try, conn, to.Addr() == l.db.Address)
		}
		cancel()
	}
	if conn != nil {
		_ = conn.Conn().Close()
	}
}

func (l *Ledger) insert(ctx context.Context, conn *pgconn.PgConn, floating bool) {
	attempt := l.attempts.Add(1)
	numbers, err := query(ctx, conn, fmt.Sprintf(insert, attempt))
	if err != nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.confirmed = append(l.confirmed, row{numbers[0], attempt})
	if floating {
		if !l.last.IsZero() {
			l.gap = max(l.gap, time.Since(l.last))
		}
		l.last = time.Now()
	}
}

// Outage waits until the floating address confirms a row. It returns the longest
// time in which it confirmed none, since the last call.
func (l *Ledger) Outage(ctx context.Context) (gap time.Duration, err error) {
	asked := time.Now()
	err = await(ctx, func(context.Context) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if !l.last.After(asked) {
			return errors.New("the floating address confirms no row")
		}
		gap, l.gap = l.gap, 0
		return nil
	})
	return gap, err
}

// Stop ends the loops.
func (l *Ledger) Stop() {
	l.stop()
	l.writing.Wait()
}

// Audit counts rows.
type Audit struct {
	Confirmed int
	Lost      int // confirmed, and not in the database
	Twice     int // confirmed under a number that another confirmed row has
}

// Audit stops the loops, and compares what was confirmed with what the primary has.
func (l *Ledger) Audit(ctx context.Context) (Audit, error) {
	l.Stop()
	values, err := l.db.Query(ctx, PrimaryPort, "SELECT number || ' ' || attempt FROM ledger")
	if err != nil {
		return Audit{}, err
	}
	return audit(l.confirmed, values), nil
}

func audit(confirmed []row, stored []string) Audit {
	present, taken := map[string]bool{}, map[string]bool{}
	for _, value := range stored {
		present[value] = true
	}
	a := Audit{Confirmed: len(confirmed)}
	for _, r := range confirmed {
		if !present[fmt.Sprintf("%s %d", r.number, r.attempt)] {
			a.Lost++
		}
		if taken[r.number] {
			a.Twice++
		}
		taken[r.number] = true
	}
	return a
}
