package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"drover/internal/api"
	"drover/internal/escape"
	"drover/internal/wakeup"
)

const watchEvery = time.Second

// watchStatus shows the status until it is interrupted. It outlasts a node that
// stops answering, but not one that never did.
func watchStatus(ctx context.Context, w io.Writer, fetch func(context.Context) (api.Status, error), asJSON bool) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	view := &watcher{w: w, asJSON: asJSON}
	for {
		status, err := fetch(ctx)
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // an interruption is how it ends
		case err != nil && view.heard.IsZero():
			return err
		}
		if err := view.show(status, err, time.Now()); err != nil {
			return err
		}
		wakeup.Sleep(ctx, watchEvery)
	}
}

// watcher redraws a terminal, and elsewhere prints what has changed.
type watcher struct {
	w      io.Writer
	asJSON bool
	last   api.Status
	heard  time.Time // when last came
	told   string    // what was last printed, without its ages
}

func (v *watcher) show(status api.Status, failure error, now time.Time) (err error) {
	first := v.heard.IsZero()
	if failure == nil {
		v.last, v.heard = status, now
	}
	var text, essence strings.Builder
	columns, rows := terminalSize(v.w)
	switch {
	case v.asJSON && failure != nil:
		err = json.NewEncoder(&text).Encode(api.Refusal{Message: failure.Error()})
		essence.WriteString(text.String())
	case v.asJSON:
		err = json.NewEncoder(&text).Encode(status)
		essence.WriteString(text.String())
	case columns > 0:
		head := now.Format(time.TimeOnly) + ", every second until Ctrl-C\n"
		if failure != nil {
			head = escape.Printable(fmt.Sprintf("STALE for %s: %v", age(now.Sub(v.heard)), failure)) + "\n"
		}
		writeStatus(&text, v.last, v.heard)
		_, err = io.WriteString(v.w, screen(head+text.String(), columns, rows, first))
		return err
	case failure != nil:
		fmt.Fprintln(&essence, escape.Printable(failure.Error()))
		fmt.Fprintf(&text, "--- %s\n%s", now.Format(time.DateTime), &essence)
	default:
		writeStatus(&essence, status, time.Time{})
		fmt.Fprintf(&text, "--- %s\n", now.Format(time.DateTime))
		writeStatus(&text, status, now)
	}
	if err == nil && essence.String() != v.told {
		v.told = essence.String()
		_, err = io.WriteString(v.w, text.String())
	}
	return err
}

// screen draws text over what the terminal shows, which does not flicker as
// clearing it would. The first scrolls earlier output out of the way.
func screen(text string, columns, rows int, first bool) string {
	const home, eraseBelow = "\x1b[H", "\x1b[J"
	var out strings.Builder
	if first {
		out.WriteString(strings.Repeat("\n", rows-1))
	}
	out.WriteString(home)
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	if fit := rows - 2; len(lines) > fit+1 {
		lines = append(lines[:fit], fmt.Sprintf("and %d more lines", len(lines)-fit))
	}
	for _, line := range lines {
		out.WriteString(clip(line, columns-1) + eraseLine + "\n")
	}
	return out.String() + eraseBelow
}
