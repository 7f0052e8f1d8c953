package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"drover/internal/api"
)

func newDataCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "data",
		Short: "Show where the replicas' data lies",
		Long: `List the folders under replica-data/ on all nodes, also those of services that
have left the config. A replica runs only on the node of its "home" folder.`,
		Args: cobra.NoArgs,
	}
	cmd.AddCommand(newDataUseCommand())
	return query(cmd, func([]string) ([]api.DataFolder, error) { return ask(cmd, api.GetData, api.None{}) }, writeData)
}

func writeData(w io.Writer, folders []api.DataFolder) error {
	if len(folders) == 0 {
		say(w, "no node has data of a replica")
		return nil
	}
	rows := [][]string{{"REPLICA", "NODE", "HOLDS", "USE"}}
	for _, f := range folders {
		if f.Down {
			f.Node += " (down)"
		}
		rows = append(rows, []string{fmt.Sprintf("%s-%d", f.Service, f.Index), f.Node, string(f.Content), string(f.Use)})
	}
	writeTable(w, rows)
	return nil
}

func newDataUseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "use REPLICA NODE",
		Short: "Say on which node a replica's data lies",
		Long: `Tie a replica, such as search-1, to its folder on NODE. If it runs elsewhere, it
stops there. Its folders on other nodes are abandoned, and nothing is deleted.
A replica finds its data by itself unless several nodes have some, or its own
node is down.`,
		Args: cobra.ExactArgs(2),
	}
	confirm := yesFlag(cmd)
	return action(cmd, func(args []string) (string, error) {
		replica, node := args[0], args[1]
		if err := confirm.require(fmt.Sprintf("%s runs with the data on %s, and without what it has written on any other node.", replica, node)); err != nil {
			return "", err
		}
		done, err := ask(cmd, api.PostUseData, api.UseDataRequest{Replica: replica, Node: node})
		outcome := fmt.Sprintf("%s is tied to %s", replica, node)
		if len(done.Abandoned) > 0 {
			outcome += "; its files on " + strings.Join(done.Abandoned, ", ") + " stay, unused"
		}
		return outcome, err
	})
}
