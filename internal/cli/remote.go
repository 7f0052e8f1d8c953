package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/disk"
	"drover/internal/escape"
)

const loginsFormat = 1

// logins is the file in which `drover login` keeps its tokens.
type logins struct {
	Format  int                   `json:"format"`
	Servers map[string]api.Remote `json:"servers"`
}

func loadLogins() (l logins, path string, err error) {
	folder, err := os.UserConfigDir()
	if err != nil {
		return l, "", fmt.Errorf("there is no place for logins: %w", err)
	}
	path = filepath.Join(folder, "drover", "logins.json")
	err = disk.Load(path, loginsFormat, &l)
	if l.Servers == nil {
		l.Servers = map[string]api.Remote{}
	}
	l.Format = loginsFormat
	return l, path, err
}

// serverFlag adds --server to a command, and returns what connects to that
// server, or to the node with the data folder if there is none. A flag wins over
// a variable. Two equal claims are refused, so that no command goes astray.
func serverFlag(cmd *cobra.Command, dataDir *string) func() *api.Client {
	server := cmd.Flags().String("server", os.Getenv("DROVER_SERVER"), "the `URL` of a cluster that you have logged in to (or set DROVER_SERVER)")
	return func() *api.Client {
		remote, local := cmd.Flags().Changed("server"), cmd.Flags().Changed("data")
		switch {
		case *server == "" || local && !remote:
			return api.NewClient(*dataDir)
		case local:
			return api.NewFailingClient(usageError{errors.New("give --server or --data, not both")})
		case !remote && os.Getenv("DROVER_DATA") != "":
			return api.NewFailingClient(usageError{errors.New("both DROVER_SERVER and DROVER_DATA are set; unset one, or give --server or --data")})
		}
		login, err := savedLogin(*server)
		if err != nil {
			return api.NewFailingClient(err)
		}
		return api.NewRemoteClient(login)
	}
}

func savedLogin(server string) (api.Remote, error) {
	server, err := api.ParseServer(server)
	if err != nil {
		return api.Remote{}, usageError{err}
	}
	saved, _, err := loadLogins()
	if login := saved.Servers[server]; err != nil || login.Token != "" {
		return login, err
	}
	return api.Remote{}, fmt.Errorf("you have not logged in there; run `drover login %s`", server)
}

func newDashboardCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "dashboard", Short: "Show where the dashboard is, and its key's fingerprint", Args: cobra.NoArgs}
	client, asJSON := clientFlag(cmd), cmd.Flags().Bool("json", false, "print JSON")
	certificate := cmd.Flags().Bool("certificate", false, "print its certificate instead, in PEM")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		board, err := api.Do(cmd.Context(), client(), api.GetDashboard, api.None{})
		switch out := cmd.OutOrStdout(); {
		case err != nil:
			return err
		case *asJSON:
			return writeJSON(out, board)
		case *certificate && board.Certificate == "":
			return errors.New("the dashboard has no certificate, as the config says `tls: false`")
		case *certificate:
			fmt.Fprint(out, board.Certificate)
		default:
			for _, url := range board.URLs {
				fmt.Fprintln(out, escape.Printable(url))
			}
			if board.Fingerprint != "" {
				fmt.Fprintln(out, "fingerprint", escape.Printable(board.Fingerprint))
			}
		}
		return nil
	}
	return cmd
}
