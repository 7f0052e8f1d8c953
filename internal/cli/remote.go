package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/disk"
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

// clientOf connects to a command's --server, or to the node with its --data if there is
// none. A flag wins over a variable. Two equal claims are refused, so that no command goes astray.
func clientOf(cmd *cobra.Command) *api.Client {
	server, data := cmd.Flag("server"), cmd.Flag("data")
	switch {
	case server.Value.String() == "" || data.Changed && !server.Changed:
		return api.NewClient(data.Value.String())
	case data.Changed:
		return api.NewFailingClient(usageError{errors.New("give --server or --data, not both")})
	case !server.Changed && os.Getenv("DROVER_DATA") != "":
		return api.NewFailingClient(usageError{errors.New("both DROVER_SERVER and DROVER_DATA are set; unset one, or give --server or --data")})
	}
	login, err := savedLogin(server.Value.String())
	if err != nil {
		return api.NewFailingClient(err)
	}
	return api.NewRemoteClient(login)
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
	certificate := cmd.Flags().Bool("certificate", false, "print its certificate instead, in PEM")
	fetch := func([]string) (api.Dashboard, error) { return ask(cmd, api.GetDashboard, api.None{}) }
	return query(cmd, fetch, func(w io.Writer, board api.Dashboard) error {
		switch {
		case *certificate && board.Certificate == "":
			return errors.New("the dashboard has no certificate, as the config says `tls: false`")
		case *certificate:
			fmt.Fprint(w, board.Certificate)
		default:
			for _, url := range board.URLs {
				say(w, "%s", url)
			}
			if board.Fingerprint != "" {
				say(w, "fingerprint %s", board.Fingerprint)
			}
		}
		return nil
	})
}
