package cli

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"drover/internal/escape"
)

// longCommands says what each command that may take a while is doing, until it
// tells more with reportProgress.
var longCommands = map[string]string{
	"apply":          "waiting for every node to run the config",
	"rollback":       "waiting for every node to run the config",
	"scale":          "waiting for every node to run the config",
	"restart":        "waiting for every node to run the config",
	"promote":        "waiting for every node to run the config",
	"move":           "handing the address over",
	"drain":          "handing the node's addresses over",
	"stop-replicas":  "waiting for the replicas to end",
	"resume":         "waiting for the node's replicas",
	"upgrade":        "waiting for the new binary to take over",
	"forget":         "taking the node out of the store",
	"doctor":         "probing the machines and the paths between them",
	"backend drain":  "waiting for every node to take it in",
	"job run":        "asking for the run",
	"job cancel":     "ending the run",
	"kube join":      "waiting for the cluster to issue a certificate",
	"kube leave":     "ending the pods",
	"store found":    "founding the store",
	"store import":   "importing the keys",
	"store export":   "exporting the keys",
	"store recover":  "recovering the store",
	"store restore":  "restoring the store",
	"store snapshot": "saving the store",
}

const (
	// progressAfter keeps a quick command from flickering.
	progressAfter = 500 * time.Millisecond
	// progressLogEvery is the pace where standard error is no terminal.
	progressLogEvery = 10 * time.Second
)

// progress tells on standard error what a command waits for: on a terminal in one
// line that it redraws, and elsewhere in a line now and then.
type progress struct {
	stderr  io.Writer
	columns int // 0 if stderr is no terminal

	mu            sync.Mutex
	text          string
	began, logged time.Time
	shown         bool
	held          bool // a line is unfinished, such as a question
}

type progressKey struct{}

// showProgress gives the long commands under root their line.
func showProgress(root *cobra.Command) {
	eachCommand(root, func(cmd *cobra.Command) {
		text, run := longCommands[strings.TrimPrefix(cmd.CommandPath(), root.Name()+" ")], cmd.RunE
		if text == "" {
			return
		}
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			p := &progress{stderr: cmd.ErrOrStderr(), text: text, began: time.Now(), logged: time.Now()}
			p.columns, _ = terminalSize(p.stderr)
			cmd.SetOut(aroundProgress{p, cmd.OutOrStdout()})
			cmd.SetErr(aroundProgress{p, cmd.ErrOrStderr()})
			cmd.SetContext(context.WithValue(cmd.Context(), progressKey{}, p))
			defer p.start()()
			return run(cmd, args)
		}
	})
}

// reportProgress replaces the words of a long command's line.
func reportProgress(ctx context.Context, format string, args ...any) {
	if p, ok := ctx.Value(progressKey{}).(*progress); ok {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.text = escape.Printable(fmt.Sprintf(format, args...))
	}
}

// resumeProgress says that the user has ended the line of a question.
func resumeProgress(ctx context.Context) {
	if p, ok := ctx.Value(progressKey{}).(*progress); ok {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.held, p.began = false, time.Now()
	}
}

func (p *progress) start() (stop func()) {
	over := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for ticks := time.Tick(125 * time.Millisecond); ; {
			select {
			case now := <-ticks:
				p.draw(now)
			case <-over:
				return
			}
		}
	})
	return func() {
		close(over)
		drawing.Wait()
		p.erase()
	}
}

func (p *progress) draw(now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	elapsed := now.Sub(p.began)
	line := fmt.Sprintf("%s (%s)", p.text, age(elapsed))
	switch {
	case p.columns > 0 && !p.held && elapsed >= progressAfter:
		fmt.Fprint(p.stderr, "\r", clip(fmt.Sprintf("%c %s", `|/-\`[elapsed/(125*time.Millisecond)%4], line), p.columns-1), eraseLine)
		p.shown = true
	case p.columns == 0 && !p.held && now.Sub(p.logged) >= progressLogEvery:
		fmt.Fprintln(p.stderr, line)
		p.logged = now
	}
}

func (p *progress) erase() {
	if p.shown {
		fmt.Fprint(p.stderr, "\r", eraseLine)
	}
	p.shown = false
}

// aroundProgress is an output that makes the line give way.
type aroundProgress struct {
	p *progress
	w io.Writer
}

func (a aroundProgress) Write(data []byte) (int, error) {
	a.p.mu.Lock()
	defer a.p.mu.Unlock()
	if len(data) > 0 {
		a.p.erase()
		a.p.held = !bytes.HasSuffix(data, []byte("\n"))
	}
	return a.w.Write(data)
}

// eraseLine erases from the cursor to the end of its line.
const eraseLine = "\x1b[K"

// terminalSize is 0 by 0 unless w is a terminal that can move its cursor.
func terminalSize(w io.Writer) (columns, rows int) {
	file, ok := w.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) || os.Getenv("TERM") == "dumb" {
		return 0, 0
	}
	if columns, rows, _ = term.GetSize(int(file.Fd())); columns < 2 || rows < 2 { // as on a serial line
		return 80, 24
	}
	return columns, rows
}

// clip keeps a line from wrapping.
func clip(line string, columns int) string {
	if runes := []rune(line); len(runes) > columns {
		return string(runes[:columns-1]) + ">"
	}
	return line
}

// eachCommand visits a command and all below it.
func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		eachCommand(sub, visit)
	}
}
