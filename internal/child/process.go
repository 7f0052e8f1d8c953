package child

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os/exec"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"drover/internal/wakeup"
)

// process is one supervised child.
type process struct {
	cmd    *exec.Cmd
	input  io.Closer
	calls  *net.UnixConn
	ended  chan ending
	silent chan struct{}

	stopTalking context.CancelFunc
	talking     sync.WaitGroup
}

type ending struct {
	asked   bool
	crashed bool
	reason  string
}

func start[News any](ctx context.Context, opts Options[News]) (*process, error) {
	cmd, socket, err := Command(Self, unix.SOCK_STREAM, opts.Args...)
	if err != nil {
		return nil, err
	}
	defer cmd.ExtraFiles[0].Close()
	calls, err := Conn(socket)
	if err != nil {
		return nil, err
	}
	if opts.Confine != nil {
		opts.Confine().Apply(cmd)
	}
	cmd.Env = append(cmd.Environ(), opts.Env...)
	cmd.SysProcAttr.Setpgid = true
	input, errInput := cmd.StdinPipe()
	output, errOutput := cmd.StdoutPipe()
	var log io.Reader
	if opts.ReadLog == nil {
		cmd.Stderr = opts.Stderr
	} else {
		log, err = cmd.StderrPipe()
	}
	if err = errors.Join(err, errInput, errOutput); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		calls.Close()
		return nil, err
	}

	p := &process{cmd: cmd, input: input, calls: calls, ended: make(chan ending, 1), silent: make(chan struct{}, 1)}
	ctx, p.stopTalking = context.WithCancel(context.WithoutCancel(ctx)) // a child that is stopping may still call
	p.talking.Go(func() { opts.Talk(ctx, json.NewEncoder(input), calls) })
	go func() {
		lastWords := make(chan string, 1)
		go func() {
			defer close(lastWords)
			if log != nil {
				lastWords <- opts.ReadLog(log)
			}
		}()
		hear(ctx, output, opts, p.silent)
		said := <-lastWords
		exit := cmp.Or(cmd.Wait(), errors.New("it stopped by itself"))
		if cmd.ProcessState.ExitCode() == exitOutdated {
			p.ended <- ending{reason: "/etc/resolv.conf, /etc/hosts or the config's folder was replaced"}
			return
		}
		p.ended <- ending{crashed: cmd.ProcessState.ExitCode() > 0, reason: cmp.Or(said, exit.Error())}
	}()
	return p, nil
}

// largestNews keeps a child that has been taken over from filling the keeper's memory.
const largestNews = 64 << 20

// hear passes news on until the child's output ends. What follows anything else
// than news counts as silence.
func hear[News any](ctx context.Context, output io.Reader, opts Options[News], silent chan<- struct{}) {
	silence := time.AfterFunc(opts.Silence, func() { wakeup.Raise(silent) })
	defer silence.Stop()
	limited := &io.LimitedReader{R: output}
	for decoder := json.NewDecoder(limited); ; {
		limited.N = largestNews
		var news News
		if decoder.Decode(&news) != nil {
			_, _ = io.Copy(io.Discard, output) // it ends with the child
			return
		}
		silence.Reset(opts.Silence)
		opts.Hear(ctx, news)
	}
}

func (p *process) askToStop() { p.input.Close() }

// kill waits for the child's end. One that hangs on its disk outlasts the signal, and no
// second may start; so only a keeper that is stopping gives up on it, after a grace.
func (p *process) kill(ctx context.Context, grace time.Duration) {
	_ = p.cmd.Process.Kill() // it fails only if the child has ended
	p.stopTalking()
	select {
	case <-p.ended:
		return
	case <-ctx.Done():
	}
	select {
	case <-p.ended:
	case <-time.After(grace):
	}
}

func (p *process) close() {
	p.stopTalking()
	p.input.Close()
	p.calls.Close()
	p.talking.Wait()
}
