package workers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"time"

	"drover/internal/balancer/kernel"
	"drover/internal/child"
	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/worker/protocol"
)

const (
	// maxCommands bounds the commands that run at once for all workers.
	maxCommands = 4096
	// loadTimeout is for the kernel's verifier on an overloaded machine.
	loadTimeout = time.Minute
)

// grants are what a config lets a worker ask for. A worker reads strangers' bytes, so
// nothing else that it says is believed. They never change.
type grants struct {
	commands map[config.Digest]protocol.Execution // with the longest timeout that each has
	files    map[string]grantedFile               // by path
}

type grantedFile struct {
	bundled []byte
	live    func() *config.LiveFile
}

// grant keeps what earlier grants have seen of files whose bundled content is the same.
func grant(cfg *config.Config, noExec bool, earlier grants) grants {
	g := grants{commands: map[config.Digest]protocol.Execution{}, files: map[string]grantedFile{}}
	for _, check := range cfg.BackendChecks() {
		if check.Kind == config.CheckCommand && !noExec {
			name := protocol.CommandDigest(check.Command)
			g.commands[name] = protocol.Execution{Command: check.Command, Timeout: max(check.Timeout, g.commands[name].Timeout)}
		}
		for _, file := range check.Files() {
			granted, known := earlier.files[file.Path]
			if !known || !bytes.Equal(granted.bundled, file.Data) {
				granted = grantedFile{file.Data, sync.OnceValue(file.Watch)}
			}
			g.files[file.Path] = granted
		}
	}
	return g
}

// plainZone matches an interface's name that is safe in a script. The zone of an IPv6
// address is any text, and reaches a command in a variable.
var plainZone = regexp.MustCompile(`^[\w.@+-]{0,15}$`)

func (g grants) execution(run protocol.CheckRun) (protocol.Execution, error) {
	e, named := g.commands[run.Command]
	switch {
	case !named:
		return e, errors.New("no check of the config has that command")
	case !run.Backend.IsValid() || !plainZone.MatchString(run.Backend.Addr().Zone()):
		return e, errors.New("that is no backend's address")
	}
	e.Timeout, e.Backend = min(e.Timeout, run.Timeout), run.Backend
	return e, nil
}

func (g grants) read(file protocol.FileVersion) ([]byte, error) {
	granted, named := g.files[file.Path]
	if !named {
		return nil, errors.New("no check of the config has that file")
	}
	if data := granted.live().Bytes(); config.DigestOf(data) != file.Digest {
		return data, nil
	}
	return nil, nil
}

func (s *Supervisor) granted() grants {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.grants
}

// answerRequests serves a worker of a binary until it ends. No answer may wait for s.work or s.turn:
// a worker asks while the keeper waits for it.
func (s *Supervisor) answerRequests(p *process, binary string) {
	ctx, h := context.Background(), protocol.Handlers{}
	protocol.RunCheck.Work(ctx, h, s.runCheck)
	protocol.ReadFile.Work(ctx, h, func(_ context.Context, file protocol.FileVersion) ([]byte, error) { return s.granted().read(file) })
	protocol.LoadKernel.Work(ctx, h, func(ctx context.Context, build kernel.Build) (kernel.Equipment, error) {
		if build == kernel.OwnBuild() {
			s.choosePrivileged(child.Self)
		} else {
			s.choosePrivileged(binary) // an upgrade brings other programs
		}
		return relayKernel(s, protocol.LoadKernel, loadTimeout)(ctx, build)
	})
	// These must time out here before the worker gives up, or a frozen process would never be killed.
	protocol.AttachKernel.Work(ctx, h, relayKernel(s, protocol.AttachKernel, 0))
	protocol.UnloadKernel.Work(ctx, h, relayKernel(s, protocol.UnloadKernel, 0))
	_ = p.line.Serve(h) // its end is told by Run
}

func (s *Supervisor) runCheck(ctx context.Context, run protocol.CheckRun) (none health.Result, err error) {
	execution, err := s.granted().execution(run)
	if err != nil {
		return none, err
	}
	defer s.commands.Add(-1)
	if s.commands.Add(1) > maxCommands {
		return none, fmt.Errorf("%d commands are running already", maxCommands)
	}
	return askPrivileged(ctx, s, protocol.Execute, execution, execution.Timeout)
}

func relayKernel[Request, Value any](
	s *Supervisor, op protocol.Op[Request, Value], takes time.Duration,
) func(context.Context, Request) (Value, error) {
	return func(ctx context.Context, request Request) (none Value, err error) {
		if !s.usesKernel() {
			return none, errors.New("the config does not use the kernel path")
		}
		return askPrivileged(ctx, s, op, request, takes)
	}
}
