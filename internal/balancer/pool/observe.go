package pool

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"drover/internal/wakeup"
)

// counters are those that requests touch, without the pool's lock.
type counters struct {
	bytesIn, bytesOut atomic.Uint64
	connectErrors     atomic.Uint64
	answerErrors      atomic.Uint64
	responses         [5]atomic.Uint64
	errorsInRow       atomic.Int32
}

// Carried counts bytes from clients to the backend, and back.
func (b *Backend) Carried(in, out uint64) {
	b.counters.bytesIn.Add(in)
	b.counters.bytesOut.Add(out)
}

// Responded counts an HTTP response. A 5xx is an error of the backend, except for
// those by which a server turns down an odd request.
func (b *Backend) Responded(status int) {
	if class := status/100 - 1; class >= 0 && class < len(b.counters.responses) {
		b.counters.responses[class].Add(1)
	}
	switch {
	case status < http.StatusOK:
	case status < http.StatusInternalServerError, status == http.StatusNotImplemented, status == http.StatusHTTPVersionNotSupported:
		b.Worked()
	default:
		b.countError("a status of 5xx")
	}
}

// Worked says that the backend has answered a client.
func (b *Backend) Worked() {
	if b.counters.errorsInRow.Load() != 0 {
		b.counters.errorsInRow.Store(0)
	}
}

// BrokeOff says that the backend took a client, and gave it no proper answer.
func (b *Backend) BrokeOff() {
	b.counters.answerErrors.Add(1)
	b.countError("a connection with no answer")
}

// countError ejects the backend after too many errors in a row.
func (b *Backend) countError(what string) {
	p := b.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	passive := p.policy.Passive
	if passive.Errors == 0 || b.ejected != "" || p.ctx.Err() != nil || int(b.counters.errorsInRow.Add(1)) < passive.Errors {
		return
	}
	b.ejected = fmt.Sprintf("clients met errors (%d in a row), the last %s", passive.Errors, what)
	p.serveQueue()
	member, reason := b.member, b.ejected
	p.workers.Go(func() {
		if p.hooks.Ejected != nil {
			p.hooks.Ejected(member, reason)
		}
		b.readmit(passive.Pause)
	})
}

func (b *Backend) readmit(after time.Duration) {
	p := b.pool
	wakeup.Sleep(p.ctx, after)
	p.mu.Lock()
	defer p.mu.Unlock()
	b.ejected = ""
	b.counters.errorsInRow.Store(0)
	b.warmUp()
	p.serveQueue()
}
