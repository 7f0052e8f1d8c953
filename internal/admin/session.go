package admin

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"
)

const (
	maxLine     = 16 << 10
	idleTimeout = 30 * time.Second
)

// converse answers one line of commands, which semicolons separate, and hangs up.
// After `prompt` it goes on reading. If a command could not be carried out, the
// hang-up is a reset.
func (n Node) converse(ctx context.Context, conn *net.UnixConn, readOnly func() bool) {
	defer conn.Close()
	if n.Affords != nil && !n.Affords(conn) {
		return
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	input, failed := &peeker{conn: conn}, false
	defer func() {
		if !failed {
			_ = input.consume() // else the connection is broken already
		}
	}()
	lines, w := bufio.NewScanner(input), bufio.NewWriter(conn)
	lines.Buffer(nil, maxLine)
	defer w.Flush()
	renew := func() { _ = conn.SetDeadline(time.Now().Add(idleTimeout)) } // a closed connection fails its next use
	for prompt := false; ; {
		// Half a line before a timeout is no command: "weight 1" may be the start of "weight 100".
		renew()
		if !lines.Scan() || lines.Err() != nil {
			if errors.Is(lines.Err(), bufio.ErrTooLong) {
				fmt.Fprintf(w, "The command is longer than %d bytes.\n\n", maxLine)
			}
			return
		}
		for command := range strings.SplitSeq(lines.Text(), ";") {
			switch words := strings.Fields(command); {
			case len(words) == 0:
				continue
			case words[0] == "quit":
				return
			case words[0] == "prompt":
				prompt = !prompt
			default:
				if err := n.execute(ctx, w, words, readOnly()); err != nil {
					fmt.Fprintln(w, err)
					failed = failed || !prompt && !errors.As(err, new(refusal))
				}
			}
			renew()
			fmt.Fprintln(w)
		}
		if !prompt {
			return
		}
		fmt.Fprint(w, "> ")
		if w.Flush() != nil {
			return
		}
	}
}
