package store

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"reflect"
	"runtime"
	"strings"
	"syscall"
	"time"

	"drover/internal/store/link"
	"drover/internal/store/wire"
)

const (
	// killAfter is the silence after which a frozen child is replaced.
	killAfter = 30 * time.Second
	// stopWithin bounds the wait for a child that was told to stop.
	stopWithin = 2 * time.Second
	// steadyAfter is the life after which a child's end starts a new row of crashes.
	steadyAfter = time.Minute
)

// Run keeps a store process running until ctx ends.
func (s *Store) Run(ctx context.Context) {
	// The kernel sends Pdeathsig when the thread that started the child ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for ctx.Err() == nil {
		began := time.Now()
		child, stop := context.WithCancel(ctx)
		paused := make(chan func(), 1)
		go func() {
			defer close(paused)
			select {
			case during := <-s.pauses:
				paused <- during
				stop()
			case <-child.Done():
			}
		}()
		reason, crashed := s.runChild(child)
		stop()
		if during := <-paused; during != nil {
			during()
			continue
		} else if ctx.Err() != nil {
			return
		}
		s.mu.Lock()
		if time.Since(began) > steadyAfter || !crashed {
			s.crashes = 0
		}
		if crashed {
			s.crashes, s.lastCrash = s.crashes+1, reason
		}
		pause := 200 * time.Millisecond << min(s.crashes, 5)
		s.mu.Unlock()
		s.opts.Event("store-restarted", "", "the store process ended, and starts again: "+reason)
		s.opts.Changed()
		select {
		case <-ctx.Done():
		case during := <-s.pauses:
			during()
		case <-time.After(pause):
		}
	}
}

// Without stops the store process, calls during, and starts a new one.
func (s *Store) Without(ctx context.Context, during func() error) error {
	done := make(chan error)
	select {
	case s.pauses <- func() { done <- during() }:
		return <-done
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// runChild returns why the child ended, and whether by its own fault.
func (s *Store) runChild(ctx context.Context) (reason string, crashed bool) {
	conn, far, err := link.Pair()
	if err != nil {
		return err.Error(), false
	}
	defer conn.Close()
	file, err := far.(*net.UnixConn).File()
	far.Close()
	if err != nil {
		return err.Error(), false
	}
	// This binary, even if an upgrade has put another at its path.
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{os.Args[0], ChildCommand}}
	cmd.ExtraFiles = []*os.File{file}
	// The child stops when its socket closes. The signal covers one that is frozen.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	stderr, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	file.Close()
	if err != nil {
		return err.Error(), false
	}
	ended := make(chan string, 1)
	go func() {
		lastWords := s.passLog(stderr)
		exit := cmp.Or(cmd.Wait(), errors.New("it was told to stop"))
		ended <- cmp.Or(lastWords, exit.Error())
	}()
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer stop()
	silence := time.AfterFunc(killAfter, func() { conn.Close() })
	defer silence.Stop()
	s.converse(ctx, conn, func() { silence.Reset(killAfter) })
	conn.Close()
	select {
	case reason = <-ended:
		// A kill from outside says nothing about the data.
		return reason, cmd.ProcessState.ExitCode() > 0
	case <-time.After(stopWithin):
		_ = cmd.Process.Kill() // fails only if it has ended
	}
	// A child that hangs on its disk outlasts the signal, and no second may start.
	select {
	case <-ended:
	case <-ctx.Done():
		select {
		case <-ended:
		case <-time.After(stopWithin):
		}
	}
	return "it did not answer for " + killAfter.String(), false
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

// converse holds the session with a child until the connection ends.
func (s *Store) converse(ctx context.Context, conn net.Conn, heard func()) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	transport := &http.Transport{Protocols: new(http.Protocols), DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
	transport.Protocols.SetUnencryptedHTTP2(true)
	client, err := transport.NewClientConn(ctx, "http", "store:80")
	if err != nil {
		return
	}
	defer client.Close()
	worlds, writer := io.Pipe()
	defer worlds.Close()
	go s.sendWorlds(ctx, writer)
	messages, err := post(ctx, client, wire.Session, worlds)
	if err != nil {
		return
	}
	defer messages.Close()
	s.connect(client)
	defer s.connect(nil)
	for decoder := json.NewDecoder(messages); ; heard() {
		var message wire.Message
		if decoder.Decode(&message) != nil {
			return
		}
		s.receive(message)
	}
}

func (s *Store) connect(client *http.ClientConn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conn, s.heard, s.report.Store.Summary = client, time.Now(), ""
}

func (s *Store) sendWorlds(ctx context.Context, w io.WriteCloser) {
	defer w.Close()
	for encoder := json.NewEncoder(w); ; {
		s.mu.Lock()
		world := s.world
		world.Crashes, world.LastCrash, world.Debug = s.crashes, s.lastCrash, s.opts.Log.Enabled(ctx, slog.LevelDebug)
		s.mu.Unlock()
		if encoder.Encode(world) != nil {
			return
		}
		select {
		case <-s.updated:
		case <-ctx.Done():
			return
		}
	}
}

func (s *Store) receive(m wire.Message) {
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
