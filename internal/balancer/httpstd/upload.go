package httpstd

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"drover/internal/balancer/http1"
	"drover/internal/balancer/site"
)

const errBrokenBody http1.Fault = "a body that is malformed or ends early"

// upload is a request's body on its way to a backend. It tells the client's faults
// from the backend's, and ends a read that nobody should wait for any more. A nil
// upload is that of a request with no body.
type upload struct {
	io.ReadCloser
	client  *client
	control *http.ResponseController

	mu      sync.Mutex
	timer   *time.Timer
	reading bool
	settled bool // from here on, nothing is interrupted or blamed on the client
	fault   error
}

// watch ends the upload once the client has owed data for stall, and has sent none
// on any stream: it may send its bodies one after the other.
func (u *upload) watch(stall time.Duration) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.timer = time.AfterFunc(stall, func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		left := stall
		if u.reading {
			left -= time.Since(*u.client.bodyAskedAt.Load())
		}
		if left > 0 && !u.settled {
			u.timer.Reset(left)
		} else {
			u.interruptFor(site.ErrSlow)
		}
	})
}

func (u *upload) Read(p []byte) (int, error) {
	u.client.bodyAskedAt.Store(new(time.Now()))
	u.mu.Lock()
	u.reading = true
	u.mu.Unlock()
	n, err := u.ReadCloser.Read(p)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.reading = false
	if err != nil && !errors.Is(err, io.EOF) && !u.settled {
		u.settled, u.fault = true, errBrokenBody
	}
	return n, err
}

// Close makes reads fail, through no fault of the client.
func (u *upload) Close() error {
	_ = u.settle() // an earlier fault stays for RoundTrip to find
	return u.ReadCloser.Close()
}

// interrupt makes a read fail that is under way.
func (u *upload) interrupt() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.interruptFor(nil)
}

// interruptFor is interrupt for a caller that holds u.mu.
func (u *upload) interruptFor(fault error) {
	if !u.settled {
		u.settled, u.fault = true, fault
		_ = u.control.SetReadDeadline(time.Unix(1, 0)) // both versions of HTTP can
	}
}

// settle ends the watch, and returns the client's fault, if any. It must be called
// before the handler returns.
func (u *upload) settle() error {
	if u == nil {
		return nil
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.settled = true
	if u.timer != nil {
		u.timer.Stop()
	}
	return u.fault
}
