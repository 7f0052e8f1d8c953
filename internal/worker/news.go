package worker

import (
	"context"
	"encoding/json"
	"io"
	"reflect"
	"sync/atomic"
	"time"

	"drover/internal/child"
	"drover/internal/notice"
	"drover/internal/wakeup"
	"drover/internal/worker/protocol"
)

// news is what the keeper has not heard yet.
type news struct {
	events      chan notice.Event
	changed     chan struct{}
	stopWatcher context.CancelFunc
	stale       atomic.Bool
}

func newNews() news {
	return news{events: make(chan notice.Event, 256), changed: make(chan struct{}, 1), stopWatcher: func() {}}
}

func (n *news) event(kind notice.Kind, subject, message string) {
	wakeup.Offer(n.events, notice.Event{Kind: kind, Subject: subject, Message: message})
	wakeup.Raise(n.changed)
}

// noticeOutdated has the worker replaced in good order, unless no successor would do better.
func (n *news) noticeOutdated(ctx context.Context) {
	for outdated := child.Outdated(); !outdated && wakeup.Sleep(ctx, 2*time.Second); {
		outdated = child.Outdated()
		if outdated {
			n.stale.Store(true)
			wakeup.Raise(n.changed)
		}
	}
}

// watch streams news until the next watcher comes. It does not wait.
func (w *worker) watch(ctx context.Context, fd int) {
	if stream, err := child.Conn(fd); err == nil { // else the keeper tries again
		w.stopWatcher()
		ctx, w.stopWatcher = context.WithCancel(ctx)
		go w.report(ctx, stream)
	}
}

func (w *worker) report(ctx context.Context, stream io.WriteCloser) {
	defer stream.Close()
	defer wakeup.Raise(w.changed) // in case this watcher took its successor's signal
	var last protocol.News
	for encoder := json.NewEncoder(stream); ; {
		next := protocol.News{Reach: map[string]protocol.Reach{}, Warnings: w.dns.Warnings(), Vetoes: w.set.Vetoes(), Scanned: w.set.Scanned()}
		next.Stale = w.stale.Load()
		for _, b := range w.set.Status() {
			next.Reach[b.Name] = protocol.Reach{Checked: b.Checked, Reachable: b.Reachable}
		}
		if !reflect.DeepEqual(next, last) && encoder.Encode(next) != nil {
			return
		}
		last = next
		for changed := false; !changed; {
			select {
			case <-ctx.Done():
				return
			case <-w.changed:
				changed = true
			case event := <-w.events:
				if encoder.Encode(protocol.News{Event: &event}) != nil {
					return
				}
			}
		}
	}
}
