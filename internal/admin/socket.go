package admin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"drover/internal/config"
	"drover/internal/disk"
	"drover/internal/notice"
	"drover/internal/socket"
	"drover/internal/wakeup"
)

const (
	maxSessions = 32
	// followEvery is how often the socket is compared with the config.
	followEvery = time.Second
)

// Handoff is the socket that a keeper leaves to the one that it executes.
type Handoff struct {
	Path string `json:"path"`
	FD   int    `json:"fd"`
}

// Descriptor is the one that must stay open across the exec, or -1.
func (h *Handoff) Descriptor() int {
	if h == nil {
		return -1
	}
	return h.FD
}

// Socket keeps the admin socket as the config wants it.
type Socket struct {
	node     Node
	from     *Handoff
	sessions sync.WaitGroup

	mu       sync.Mutex
	settings config.AdminSocket // of the listener
	listener *net.UnixListener
	file     fs.FileInfo // the listener's
	trouble  error
}

// NewSocket returns a socket that is not open yet. from may be nil.
func NewSocket(node Node, from *Handoff) *Socket { return &Socket{node: node, from: from} }

// Run follows the settings until ctx ends, and then removes the socket.
func (s *Socket) Run(ctx context.Context, settings func() config.AdminSocket) {
	defer s.sessions.Wait()
	s.inherit(ctx)
	for ctx.Err() == nil {
		s.follow(ctx, settings())
		wakeup.Sleep(ctx, followEvery)
	}
	s.follow(ctx, config.AdminSocket{})
}

// inherit takes over a predecessor's socket. If that fails, follow opens another.
func (s *Socket) inherit(ctx context.Context) {
	if s.from == nil {
		return
	}
	file := os.NewFile(uintptr(s.from.FD), s.from.Path)
	defer file.Close()
	listener, err := net.FileListener(file)
	if unix, ok := listener.(*net.UnixListener); ok && err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.serve(ctx, unix, s.from.Path)
	}
}

func (s *Socket) follow(ctx context.Context, want config.AdminSocket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listener != nil {
		now, _ := os.Lstat(s.settings.Path) // a missing file is not the same
		if ours := now != nil && s.file != nil && os.SameFile(now, s.file); !ours || want.Path != s.settings.Path {
			if ours {
				os.Remove(s.settings.Path)
			}
			s.listener.Close()
			s.listener, s.settings = nil, config.AdminSocket{}
		}
	}
	s.trouble = nil
	if want == s.settings {
		return
	}
	if s.listener == nil {
		listener, err := listen(want.Path)
		s.trouble = err
		if err != nil {
			return
		}
		s.serve(ctx, listener, want.Path)
	}
	s.settings.ReadOnly = want.ReadOnly
	if s.trouble = permit(want); s.trouble == nil {
		s.settings = want
	}
}

// serve starts to accept. The caller holds s.mu.
func (s *Socket) serve(ctx context.Context, listener *net.UnixListener, path string) {
	s.listener, s.settings = listener, config.AdminSocket{Path: path, ReadOnly: true, Mode: fs.ModeIrregular} // no config says that
	s.file, _ = os.Lstat(path)                                                                                // without it, follow opens the socket anew
	readOnly := func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.settings.ReadOnly || s.listener != listener
	}
	s.sessions.Go(func() {
		places := make(chan struct{}, maxSessions)
		for conn := range socket.Accepted(listener) {
			places <- struct{}{}
			s.sessions.Go(func() {
				s.node.converse(ctx, conn.(*net.UnixConn), readOnly)
				<-places
			})
		}
	})
}

// listen replaces only a socket that nobody listens on.
func listen(path string) (*net.UnixListener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	if old, err := os.Lstat(path); err == nil {
		if old.Mode().Type() != fs.ModeSocket {
			return nil, fmt.Errorf("%s exists and is not a socket", path)
		}
		conn, err := net.DialTimeout("unix", path, time.Second)
		if err == nil {
			conn.Close()
		}
		if !errors.Is(err, syscall.ECONNREFUSED) {
			return nil, fmt.Errorf("another program listens on %s", path)
		}
	}
	return disk.Listen(path)
}

func permit(want config.AdminSocket) error {
	gid := os.Getegid()
	if want.Group != "" {
		var err error
		if gid, err = strconv.Atoi(want.Group); err != nil {
			group, err := user.LookupGroup(want.Group)
			if err != nil {
				return fmt.Errorf("no group is named %q in /etc/group", want.Group)
			}
			gid, _ = strconv.Atoi(group.Gid) // always a number on Linux
		}
	}
	if err := os.Lchown(want.Path, -1, gid); err != nil {
		return err
	}
	return os.Chmod(want.Path, want.Mode)
}

// Handoff describes the open socket, or is nil. The config must not change meanwhile.
func (s *Socket) Handoff() (h *Handoff) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listener == nil {
		return nil
	}
	if raw, err := s.listener.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { h = &Handoff{s.settings.Path, int(fd)} }) // else the successor opens its own
	}
	return h
}

// Warnings says why the socket is not as the config wants it.
func (s *Socket) Warnings() notice.Warnings {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.trouble == nil {
		return nil
	}
	return notice.Warnings{notice.AdminSocketFailed.Warn("the admin socket: %v", s.trouble)}
}
