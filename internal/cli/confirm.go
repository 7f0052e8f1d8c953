package cli

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"drover/internal/escape"
)

// confirmation asks a person at a terminal before a change.
type confirmation struct {
	cmd *cobra.Command
	yes *bool
}

// yesFlag adds --yes to a command.
func yesFlag(cmd *cobra.Command) confirmation {
	return confirmation{cmd, cmd.Flags().BoolP("yes", "y", false, "go on without asking")}
}

func (c confirmation) asks() bool {
	in, ok := c.cmd.InOrStdin().(*os.File)
	return !*c.yes && ok && term.IsTerminal(int(in.Fd()))
}

// require says what a command will destroy, and lets it go on only with consent:
// --yes, or an answer on a terminal. With no effects it needs none.
func (c confirmation) require(effects ...string) error {
	c.tell(effects)
	switch {
	case len(effects) == 0 || *c.yes:
		return nil
	case !c.asks():
		return errors.New("nothing was changed: there is no terminal to ask on; to go on, add --yes")
	}
	return c.ask()
}

func (c confirmation) tell(effects []string) {
	for _, effect := range effects {
		fmt.Fprintln(c.cmd.ErrOrStderr(), escape.Printable(effect))
	}
}

// ask is for a change that can be undone: with no terminal, it goes on.
func (c confirmation) ask() error {
	if !c.asks() {
		return nil
	}
	fmt.Fprint(c.cmd.ErrOrStderr(), "Go on? [y/N] ")
	line, _ := bufio.NewReader(c.cmd.InOrStdin()).ReadString('\n') // no answer is a no
	resumeProgress(c.cmd.Context())
	if answer := strings.ToLower(strings.TrimSpace(line)); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}
