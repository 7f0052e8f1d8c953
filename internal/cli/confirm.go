package cli

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// confirmation asks before a change, but only a person at a terminal.
type confirmation struct {
	cmd *cobra.Command
	yes *bool
}

// yesFlag adds --yes to a command.
func yesFlag(cmd *cobra.Command) confirmation {
	return confirmation{cmd, cmd.Flags().BoolP("yes", "y", false, "do not ask on a terminal")}
}

func (c confirmation) asks() bool {
	in, ok := c.cmd.InOrStdin().(*os.File)
	return !*c.yes && ok && term.IsTerminal(int(in.Fd()))
}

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
