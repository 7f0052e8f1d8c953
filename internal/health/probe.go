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
	"syscall"
	"unicode"

	"drover/internal/config"
)

// maxReason is the most characters of a reason.
const maxReason = 200

// probe asks one target, once for each call of run.
type probe struct {
	check       config.Check
	address     string   // host:port
	env         []string // for a command
	credentials *credentials
	withheld    string // what check has lost, since it does not verify the server
	answersTCP  bool   // the target of a udp check has, at some time
}

func newProbe(check config.Check, target netip.AddrPort) *probe {
	check, withheld := check.Guarded()
	p := &probe{check: check, withheld: withheld, address: check.Target, credentials: newCredentials(check)}
	if target.IsValid() {
		if check.Port != 0 {
			target = netip.AddrPortFrom(target.Addr(), check.Port)
		}
		p.address = target.String()
		p.env = []string{
			"DROVER_BACKEND_IP=" + target.Addr().String(),
			"DROVER_BACKEND_PORT=" + strconv.Itoa(int(target.Port())),
		}
	}
	return p
}

// run checks once. The result is not conclusive if this process lacked the
// means to ask, which says nothing about the target.
func (p *probe) run(ctx context.Context) (result Result, conclusive bool) {
	ctx, cancel := context.WithTimeout(ctx, p.check.Timeout)
	defer cancel()
	switch p.check.Kind {
	case config.CheckNone:
		return Result{State: Up}, true
	case config.CheckCommand:
		return p.runCommand(ctx)
	case config.CheckUDP, config.CheckDNS:
		return p.runUDP(ctx)
	}
	var dialer net.Dialer
	conn, err := dialer.DialContext(ctx, "tcp", p.address)
	if err != nil {
		return p.unreachable(err), !outOfDescriptors(err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	result, err = p.converse(conn)
	switch {
	case err == nil:
		return result, true
	case ctx.Err() != nil:
		return unanswered("connected, but no answer within %s", p.check.Timeout), true
	default:
		return notReady("%s", cause(err)), true
	}
}

func (p *probe) runCommand(ctx context.Context) (result Result, conclusive bool) {
	run := p.check.Run
	if run == nil {
		run = func(ctx context.Context, env []string) (string, error) {
			return runCommand(ctx, p.check.Command, env, nil, killLeftovers)
		}
	}
	output, err := run(ctx, p.env)
	switch {
	case err == nil:
		return Result{State: Up}, true
	case ctx.Err() != nil:
		return unanswered("the command did not end within %s", p.check.Timeout), true
	case output == "":
		return notReady("%s", err), !outOfDescriptors(err)
	default:
		return notReady("%s: %s", err, output), true
	}
}

func (p *probe) unreachable(err error) Result {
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

func outOfDescriptors(err error) bool { return isAny(err, syscall.EMFILE, syscall.ENFILE) }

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
