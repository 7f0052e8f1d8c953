package cli

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/disk"
	"drover/internal/escape"
)

// loginFlags are those of `drover login`.
type loginFlags struct {
	user, passwordFile, fingerprint, ca string
	plain                               bool
}

func newLoginCommand() *cobra.Command {
	var flags loginFlags
	cmd := &cobra.Command{
		Use:   "login URL",
		Short: "Log in to a cluster's dashboard, to work it from this machine",
		Long: `Log in as a user of the cluster's dashboard, and keep a token for 30 days. Other
commands then work with --server URL, or with DROVER_SERVER set. The password is
not kept, and the cluster's secret is not needed.`,
		Args: cobra.ExactArgs(1),
	}
	cmd.Flags().StringVarP(&flags.user, "user", "u", "", "the user's `name`; asked for on a terminal")
	cmd.Flags().StringVar(&flags.passwordFile, "password-file", "", "read the password from this `file`; default: standard input")
	cmd.Flags().StringVar(&flags.fingerprint, "fingerprint", "", "trust the key with this `fingerprint`, which drover dashboard shows on a node")
	cmd.Flags().StringVar(&flags.ca, "ca", "", "trust the authorities in this PEM `file`")
	cmd.Flags().BoolVar(&flags.plain, "plain", false, "send the password without TLS, also across a network")
	cmd.MarkFlagsMutuallyExclusive("fingerprint", "ca")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		server, err := api.ParseServer(args[0])
		if err != nil {
			return usageError{err}
		}
		saved, path, err := loadLogins()
		if err != nil {
			return err
		}
		remote, err := flags.trust(cmd, server, saved.Servers[server])
		if err != nil {
			return err
		}
		request, err := flags.credentials(cmd)
		if err != nil {
			return err
		}
		session, err := api.Do(cmd.Context(), api.NewRemoteClient(remote), api.PostLogin, request)
		if err != nil {
			return err
		}
		remote.Token = session.Token
		saved.Servers[server] = remote
		if err := disk.Save(path, saved); err != nil {
			return err
		}
		say(cmd.OutOrStdout(), "logged in as %s (%s) until %s", session.User, session.Role, session.Expires.Format(time.DateOnly))
		fmt.Fprintf(cmd.ErrOrStderr(), "To work this cluster: export DROVER_SERVER=%s\n", escape.Printable(server))
		return nil
	}
	return cmd
}

// trust settles how the server is known, before any password goes to it.
func (f loginFlags) trust(cmd *cobra.Command, server string, before api.Remote) (api.Remote, error) {
	remote := api.Remote{Server: server, Fingerprint: before.Fingerprint, CA: before.CA}
	switch {
	case remote.InTheClear() && !f.plain:
		return remote, usageError{errors.New("the password would cross the network unencrypted; use https://, or give --plain")}
	case f.fingerprint != "":
		return api.Remote{Server: server, Fingerprint: "sha256//" + strings.TrimPrefix(strings.TrimSpace(f.fingerprint), "sha256//")}, nil
	case f.ca != "":
		pem, err := os.ReadFile(f.ca)
		if pem = []byte(config.TrimmedText(pem)); err == nil && !x509.NewCertPool().AppendCertsFromPEM(pem) {
			err = fmt.Errorf("%s has no PEM certificate", f.ca)
		}
		return api.Remote{Server: server, CA: string(pem)}, err
	}
	_, err := api.Do(cmd.Context(), api.NewRemoteClient(remote), api.GetSession, api.None{})
	stranger, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case err == nil || errors.As(err, new(*api.Refusal)): // it answers, and wants a login
		return remote, nil
	case !untrusted || remote.CA != "":
		return remote, err
	}
	remote.Fingerprint = api.Fingerprint(stranger.UnverifiedCertificates[0])
	said := fmt.Sprintf("no authority vouches for %s, whose key is\n  %s\nCompare that with what `drover dashboard` shows on a node", server, remote.Fingerprint)
	question := confirmation{cmd, new(bool)}
	if !question.asks() {
		return remote, fmt.Errorf("%s, and give it as --fingerprint", said)
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%s.\n", said)
	return remote, question.ask()
}

func (f loginFlags) credentials(cmd *cobra.Command) (request api.LoginRequest, err error) {
	in, _ := cmd.InOrStdin().(*os.File)
	terminal := in != nil && term.IsTerminal(int(in.Fd()))
	if request.User = f.user; request.User == "" && terminal {
		fmt.Fprint(cmd.ErrOrStderr(), "User: ")
		line, _ := bufio.NewReader(in).ReadString('\n') // no answer is no name
		request.User = strings.TrimSpace(line)
	}
	var password []byte
	switch {
	case request.User == "":
		err = usageError{errors.New("name the user with --user")}
	case f.passwordFile != "":
		password, err = os.ReadFile(f.passwordFile)
	case terminal:
		fmt.Fprint(cmd.ErrOrStderr(), "Password: ")
		password, err = term.ReadPassword(int(in.Fd()))
		fmt.Fprintln(cmd.ErrOrStderr())
	default:
		password, err = io.ReadAll(io.LimitReader(cmd.InOrStdin(), 4*config.MaxPasswordSize))
	}
	if request.Password = config.TrimmedText(password); err == nil && (request.Password == "" || len(request.Password) > config.MaxPasswordSize) {
		err = fmt.Errorf("a password has 1 to %d bytes; give it on standard input, or with --password-file", config.MaxPasswordSize)
	}
	return request, err
}

func newLogoutCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "logout [URL]", Short: "End a login, and forget its token", Args: cobra.MaximumNArgs(1)}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if args = append(args, os.Getenv("DROVER_SERVER")); args[0] == "" {
			return usageError{errors.New("name the server's URL, or set DROVER_SERVER")}
		}
		login, err := savedLogin(args[0])
		if err != nil {
			return err
		}
		_, told := api.Do(cmd.Context(), api.NewRemoteClient(login), api.PostLogout, api.None{})
		saved, path, err := loadLogins()
		if err != nil {
			return err
		}
		login.Token = "" // the server's key is still worth knowing
		saved.Servers[login.Server] = login
		if err := disk.Save(path, saved); err != nil {
			return err
		} else if told != nil && !errors.Is(told, api.ErrLoginEnded) {
			return fmt.Errorf("the token is forgotten here, but the cluster may still accept it: %w", told)
		}
		fmt.Fprintln(cmd.OutOrStdout(), "logged out")
		return nil
	}
	return cmd
}
