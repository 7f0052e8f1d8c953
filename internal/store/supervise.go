package store

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"reflect"
	"strings"
	"time"

	"drover/internal/child"
	"drover/internal/notice"
	"drover/internal/store/wire"
	"drover/internal/wakeup"
)

const (
	// killAfter is the silence after which a frozen child is replaced.
	killAfter = 30 * time.Second
	// stopWithin bounds the wait for a child that was told to stop.
	stopWithin = 2 * time.Second
)

func (s *Store) newSupervisor() *child.Supervisor[wire.Message] {
	supervisor := child.NewSupervisor(child.Options[wire.Message]{
		Env:  []string{"NO_PROXY=*"}, // etcd would send even what is for a Unix socket to $HTTP_PROXY
		Args: []string{ChildCommand}, Silence: killAfter, Grace: stopWithin,
		Talk: s.talk, Hear: s.hear, Ended: s.ended, ReadLog: s.passLog,
	})
	supervisor.Want(true)
	return supervisor
}

// Run keeps a store process running until ctx ends.
func (s *Store) Run(ctx context.Context) { s.child.Run(ctx) }

// Without stops the store process, calls during, and starts a new one.
func (s *Store) Without(ctx context.Context, during func() error) error {
	return s.child.Without(ctx, during)
}

func (s *Store) ended(end child.End) {
	s.mu.Lock()
	s.conn, s.crashes, s.report.Store.Summary = nil, end.Crashes, ""
	if !end.Asked {
		s.lastCrash = end.Reason
	}
	s.mu.Unlock()
	if !end.Asked {
		s.opts.Event(notice.StoreRestarted, "", "the store process ended, and starts again: "+end.Reason)
		s.opts.Changed()
	}
}

// passLog copies the child's log into the keeper's, and returns the first line
// that tells why it died. The stack dump after that line is for debugging.
func (s *Store) passLog(stderr io.Reader) (lastWords string) {
	for lines := bufio.NewReader(stderr); ; {
		data, _, err := lines.ReadLine()
		if err != nil {
			return lastWords
		}
		line, level := string(data), slog.LevelInfo
		for _, prefix := range []string{"panic: ", "fatal error: ", "drover: "} {
			if rest, ok := strings.CutPrefix(line, prefix); ok && lastWords == "" {
				lastWords = rest
			}
		}
		if lastWords != "" {
			level = slog.LevelDebug
		}
		s.opts.Log.Log(context.Background(), level, "store: "+line)
	}
}

// talk opens the way for calls, and sends every change of the inputs.
func (s *Store) talk(ctx context.Context, worlds *json.Encoder, calls *net.UnixConn) {
	transport := &http.Transport{Protocols: new(http.Protocols), DialContext: func(context.Context, string, string) (net.Conn, error) { return calls, nil }}
	transport.Protocols.SetUnencryptedHTTP2(true)
	client, err := transport.NewClientConn(ctx, "http", "store:80")
	if err != nil {
		return // the child gets no world, and is replaced for its silence
	}
	defer client.Close()
	for {
		s.mu.Lock()
		s.dialled = client
		inputs := s.inputs
		inputs.Crashes, inputs.LastCrash, inputs.Debug = s.crashes, s.lastCrash, s.opts.Log.Enabled(ctx, slog.LevelDebug)
		s.mu.Unlock()
		if worlds.Encode(inputs) != nil || !wakeup.Next(ctx, s.updated) {
			return
		}
	}
}

func (s *Store) hear(_ context.Context, m wire.Message) {
	s.mu.Lock()
	if s.conn == nil { // its first message says that it takes calls
		s.conn, s.heard = s.dialled, time.Now()
	}
	s.mu.Unlock()
	switch {
	case m.Report != nil:
		s.mu.Lock()
		same := reflect.DeepEqual(s.report, *m.Report)
		s.report, s.heard = *m.Report, time.Now()
		s.mu.Unlock()
		if !same {
			s.opts.Changed()
		}
	case m.Head != nil:
		s.opts.Head(*m.Head)
	case m.Records != nil:
		s.opts.Records(*m.Records)
	case m.Event != nil:
		s.opts.Event(m.Event.Kind, m.Event.Subject, m.Event.Message)
	}
}
