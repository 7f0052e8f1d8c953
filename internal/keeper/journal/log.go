package journal

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"sync/atomic"
	"time"

	"drover/internal/wakeup"
)

// Format is the form of log lines.
type Format string

// The formats.
const (
	Text Format = "text"
	JSON Format = "json"
)

// LogSettings are how a process logs.
type LogSettings struct {
	Format Format
	Level  slog.Level
}

// Args are the flags that give a child process the same settings.
func (s LogSettings) Args() []string {
	return []string{"--log-format", string(s.Format), "--log-level", s.Level.String()}
}

// Log is a logger that never makes its callers wait: when the reader of the log
// stalls, lines are dropped and counted, and the election goes on.
type Log struct {
	*slog.Logger
	queue *queue
}

// NewLog returns a log that writes to w.
func NewLog(w io.Writer, s LogSettings) *Log {
	q := &queue{lines: make(chan []byte, 4096), flushed: make(chan struct{}, 1)}
	logger := func(w io.Writer) *slog.Logger {
		options := &slog.HandlerOptions{Level: s.Level}
		if s.Format == JSON {
			return slog.New(slog.NewJSONHandler(w, options))
		}
		return slog.New(slog.NewTextHandler(w, options))
	}
	go q.copyTo(w, logger(w))
	return &Log{logger(q), q}
}

// Raw takes lines that another process has written, and never makes it wait either.
func (l *Log) Raw() io.Writer { return l.queue }

// Flush waits, for a moment at most, until the lines so far are written.
func (l *Log) Flush() {
	timeout := time.After(200 * time.Millisecond)
	select {
	case <-l.queue.flushed: // left by a Flush that gave up
	default:
	}
	select {
	case l.queue.lines <- nil:
	case <-timeout:
		return
	}
	select {
	case <-l.queue.flushed:
	case <-timeout:
	}
}

type queue struct {
	lines   chan []byte // nil asks for a signal on flushed
	flushed chan struct{}
	dropped atomic.Int64
}

func (q *queue) Write(line []byte) (int, error) {
	select {
	case q.lines <- bytes.Clone(line):
	default:
		q.dropped.Add(1)
	}
	return len(line), nil
}

func (q *queue) copyTo(w io.Writer, direct *slog.Logger) {
	for line := range q.lines {
		if n := q.dropped.Swap(0); n > 0 {
			direct.Warn(fmt.Sprintf("%d log lines were dropped, as the log's reader was too slow", n))
		}
		if line != nil {
			_, _ = w.Write(line) // there is nowhere to report it
			continue
		}
		wakeup.Raise(q.flushed)
	}
}
