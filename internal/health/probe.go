package health

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"unicode"

	"drover/internal/config"
	"drover/internal/shortage"
)

// maxReason is the most characters of a reason.
const maxReason = 200

// Delegate is a config.Delegate that also runs commands.
type Delegate interface {
	config.Delegate
	// Try is Once in another process. That one keeps the time, so that a wait for it is
	// not held against the backend.
	Try(ctx context.Context, check config.Check, backend netip.AddrPort) Result
}

// probe asks one target, once for each call of run.
type probe struct {
	check       config.Check
	address     string   // host:port
	env         []string // for a command
	credentials *credentials
	withheld    string         // what check has lost, since it does not verify the server
	target      netip.AddrPort // of a backend
	answersTCP  bool           // the target of a udp check has, at some time

	// These are for connectOnly.
	connects uint // in a row
	isMySQL  atomic.Bool
}

func newProbe(check config.Check, target netip.AddrPort) *probe {
	check, withheld := check.Guarded()
	p := &probe{check: check, withheld: withheld, address: check.Target, credentials: newCredentials(check)}
	if target.IsValid() {
		if check.Port != 0 {
			target = netip.AddrPortFrom(target.Addr(), check.Port)
		}
		p.target, p.address = target, target.String()
		p.env = []string{
			"DROVER_BACKEND_IP=" + target.Addr().String(),
			"DROVER_BACKEND_PORT=" + strconv.Itoa(int(target.Port())),
			"NO_PROXY=*", "no_proxy=*", // clients are sent straight to the backend, so its check goes that way too
		}
	}
	return p
}

// run checks once.
func (p *probe) run(ctx context.Context) Result {
	if delegate, ok := p.check.Delegate.(Delegate); ok && p.check.Kind == config.CheckCommand {
		return delegate.Try(ctx, p.check, p.target)
	}
	ctx, cancel := context.WithTimeout(ctx, p.check.Timeout)
	defer cancel()
	switch p.check.Kind {
	case config.CheckNone:
		return Result{State: Up}
	case config.CheckCommand:
		return p.runCommand(ctx)
	case config.CheckUDP, config.CheckDNS:
		return p.runUDP(ctx)
	}
	if p.onlyConnects() {
		if err := p.connectOnly(ctx); err != nil {
			return p.unreachable(err)
		}
		return p.followed()
	}
	result := p.ask(ctx, p.check.Path)
	if p.check.OtherRole == "" || !result.SaysNo() {
		return result
	}
	if other := p.ask(ctx, p.check.OtherRole); other.State == Up && !other.ReadinessUnknown {
		return Result{State: OtherRole}
	}
	return result
}

// ask holds one conversation on a new connection. Only HTTP has a path.
func (p *probe) ask(ctx context.Context, path string) Result {
	conn, err := shortage.Dialer{}.Dial(ctx, "tcp", p.address)
	if err != nil {
		return p.unreachable(err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	result, err := p.converse(conn, path)
	switch {
	case err == nil:
		return result
	case shortage.Of(err) != shortage.None:
		return Result{Lacks: shortage.Of(err)}
	case ctx.Err() != nil:
		return unanswered("connected, but no answer within %s", p.check.Timeout)
	default:
		return notReady("%s", cause(err))
	}
}

func (p *probe) onlyConnects() bool {
	return p.check.Kind == config.CheckTCP && len(p.check.Steps) == 0
}

func (p *probe) runCommand(ctx context.Context) Result {
	run := p.check.Run
	if run == nil {
		run = func(ctx context.Context, env []string) (string, error) {
			return runCommand(ctx, p.check.Command, env, nil, killLeftovers)
		}
	}
	output, err := run(ctx, p.env)
	if err == nil {
		return Result{State: Up}
	}
	switch lacks := p.commandLacks(ctx, err); {
	case lacks != shortage.None:
		return Result{Lacks: lacks}
	case ctx.Err() != nil:
		return unanswered("the command did not end within %s", p.check.Timeout)
	case output == "":
		return notReady("%s", err)
	default:
		return notReady("%s: %s", err, output)
	}
}

// commandLacks returns the shortage that kept a command from starting, or from
// connecting to its backend.
func (p *probe) commandLacks(ctx context.Context, err error) shortage.Kind {
	if lacks := shortage.OfStart(err); lacks != shortage.None || !p.target.IsValid() {
		return lacks
	}
	if shortage.NoPortTowards(ctx, p.target) {
		return shortage.Ports
	}
	return shortage.None
}

func (p *probe) unreachable(err error) Result {
	if lacks := shortage.Of(err); lacks != shortage.None {
		return Result{Lacks: lacks}
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return Result{State: Unreachable, Reason: printable("cannot resolve " + p.address)}
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) {
		return Result{State: Unreachable, Silent: true, Reason: fmt.Sprintf("no connection within %s", p.check.Timeout)}
	}
	silent := isAny(err, syscall.EHOSTUNREACH, syscall.ENETUNREACH, syscall.EHOSTDOWN, syscall.ETIMEDOUT)
	return Result{State: Unreachable, Silent: silent, Reason: printable(cause(err))}
}

func notReady(format string, args ...any) Result {
	return Result{State: NotReady, Reason: printable(fmt.Sprintf(format, args...))}
}

func unanswered(format string, args ...any) Result {
	result := notReady(format, args...)
	result.Unanswered = true
	return result
}

// cause words an error without the socket's addresses, whose source port would
// make every reason a new one.
func cause(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	return err.Error()
}

func isAny(err error, errnos ...syscall.Errno) bool {
	for _, errno := range errnos {
		if errors.Is(err, errno) {
			return true
		}
	}
	return false
}

// printable makes a target's words one short line that is safe on a terminal.
func printable(text string) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	line := []rune(strings.Join(words, " "))
	if len(line) > maxReason {
		return string(line[:maxReason-3]) + "..."
	}
	return string(line)
}
