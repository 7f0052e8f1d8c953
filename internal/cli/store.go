package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/escape"
)

func newStoreCommand() *cobra.Command {
	return parent("store", "Found, back up, restore and recover the store", "store needs one of found, snapshot, restore, recover and credentials",
		newFoundCommand(), newSnapshotCommand(), newRestoreCommand(), newRecoverCommand(), newCredentialsCommand())
}

func newForgetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forget NODE",
		Short: "Remove a node from the cluster for good",
		Long: `Take a node out of the store and, once it is down, off the list of nodes. To
shrink a cluster, forget a node while it still runs and then stop it. The machine
can join again once its data folder is moved aside.`,
		Args: cobra.ExactArgs(1),
	}
	confirm := yesFlag(cmd)
	return action(cmd, func(args []string) (string, error) {
		if err := confirm.require(args[0] + " loses its place in the store, and can come back only as a new node, with its data folder moved aside."); err != nil {
			return "", err
		}
		_, err := ask(cmd, api.PostForget, api.ForgetRequest{Node: args[0]})
		return args[0] + " is forgotten", err
	})
}

// upheaval completes a destructive command. It makes its call twice: first without
// effect, to say what will be lost.
func upheaval(cmd *cobra.Command, done string, call func(args []string, c api.Confirmation) (api.Upheaval, error)) *cobra.Command {
	confirm, dry := yesFlag(cmd), cmd.Flags().Bool("dry-run", false, "only say what would happen")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		result, err := call(args, api.Confirmation{})
		if err != nil {
			return err
		}
		if *dry {
			confirm.tell(result.Effects)
			return nil
		} else if err := confirm.require(result.Effects...); err != nil {
			return err
		}
		if result, err = call(args, api.Confirmation{Confirmed: true}); err != nil {
			return err
		}
		if result.Kept != "" {
			done += "; what it replaced is kept in " + result.Kept
		}
		say(cmd.OutOrStdout(), "%s", done)
		return nil
	}
	return onNode(cmd)
}

func newFoundCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "found",
		Short: "Found the store without waiting for all of the founders",
		Long: `Found the store on this node alone. The others join it. Run this on one node
only, and only if no node of the cluster has a store.`,
		Args: cobra.NoArgs,
	}
	return upheaval(cmd, "the store is founded", func(_ []string, c api.Confirmation) (api.Upheaval, error) {
		return ask(cmd, api.PostFound, c)
	})
}

func newRecoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Start the store again from this node, after most voters are lost",
		Args:  cobra.NoArgs,
	}
	return upheaval(cmd, "the store is recovered", func(_ []string, c api.Confirmation) (api.Upheaval, error) {
		return ask(cmd, api.PostRecover, c)
	})
}

func newRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "restore FILE", Short: "Replace the whole cluster's store by a snapshot", Args: cobra.ExactArgs(1)}
	return upheaval(cmd, "the store is restored", func(args []string, c api.Confirmation) (result api.Upheaval, err error) {
		file, err := os.Open(args[0])
		if err != nil {
			return result, err
		}
		defer file.Close()
		if _, err = file.Seek(0, io.SeekStart); err == nil { // a pipe could not be read twice
			result, err = clientOf(cmd).Restore(cmd.Context(), file, c.Confirmed)
		}
		if err != nil {
			err = fmt.Errorf("cannot restore %s: %w", args[0], err)
		}
		return result, err
	})
}

func newSnapshotCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "snapshot FILE",
		Short: "Save the store to a file, or with - to standard output",
		Long: `Save the store to FILE, or with - to standard output. The snapshot is sealed:
only a cluster with this name and secret can restore it. An earlier snapshot in
FILE is replaced; any other file only after a question, or with --yes.`,
		Args: cobra.ExactArgs(1),
	}
	confirm := yesFlag(cmd)
	plain := cmd.Flags().Bool("plain", false, "write etcd's own format, in which anyone can read outside clients' data")
	from := cmd.Flags().String("from", "", "with --plain, unseal the snapshot in this `file` instead of saving the store")
	save := func(w io.Writer) error {
		if *from == "" {
			return clientOf(cmd).Snapshot(cmd.Context(), w, *plain)
		}
		sealed, err := os.Open(*from)
		if err != nil {
			return err
		}
		defer sealed.Close()
		if err := clientOf(cmd).Unseal(cmd.Context(), w, sealed); err != nil {
			return fmt.Errorf("cannot unseal %s: %w", *from, err)
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path := args[0]
		if *from != "" && !*plain {
			return usageError{errors.New("--from needs --plain; to have a sealed snapshot twice, copy the file")}
		} else if path == "-" {
			return save(cmd.OutOrStdout())
		} else if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a regular file; name a file, or - for standard output", path)
		}
		if hasContent(path) && !isSnapshot(path) {
			if err := confirm.require(path + " is not a snapshot, and is overwritten."); err != nil {
				return err
			}
		}
		file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
		if err != nil {
			return fmt.Errorf("cannot write %s: %w", path, err)
		}
		defer func() { _ = file.Cleanup() }() // of a temporary file
		if err := save(file); err != nil {
			return err
		} else if err := file.CloseAtomicallyReplace(); err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), escape.Printable("saved "+path))
		return nil
	}
	return onNode(cmd)
}

func newCredentialsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "credentials DIR",
		Short: "Let an outside client, such as kube-apiserver, use the store",
		Long: `Write ca.crt, client.crt and client.key into DIR, and print the endpoints at
which they work. Outside clients share one key space, apart from drover's own.
With --prefix a client has only the keys that begin so, and only its own leases.
Without it, a client can read and change all that the others store.`,
		Example: `  drover store credentials /etc/kubernetes/pki/store --prefix /registry/ --prefix compact_rev_key
  drover store credentials /etc/app/etcd --prefix /app/
  cd /etc/app/etcd
  etcdctl --endpoints https://127.0.0.1:7644 --cacert ca.crt --cert client.crt --key client.key put /app/a b`,
		Args: cobra.ExactArgs(1),
	}
	var request api.CredentialsRequest
	cmd.Flags().StringVar(&request.Name, "name", "client", "the `name` in the certificate")
	cmd.Flags().BoolVar(&request.Revoke, "revoke-others", false, "make a new authority, which locks out every earlier client")
	cmd.Flags().StringArrayVar(&request.Prefixes, "prefix", nil, "confine the client to the keys that begin with this `text`; may be repeated")
	days := cmd.Flags().Int("days", 3650, "how long the certificate is valid")
	confirm := yesFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *days < 1 || *days > 36500 {
			return usageError{fmt.Errorf("--days is from 1 to 36500, not %d", *days)}
		}
		if err := config.KeyPrefixes(request.Prefixes).Check(); err != nil {
			return usageError{fmt.Errorf("--prefix: %w", err)}
		}
		request.Valid = time.Duration(*days) * 24 * time.Hour
		var effects []string
		if request.Revoke {
			effects = append(effects, "Every outside client is locked out until it has new credentials.")
		}
		for _, path := range foreignCredentials(args[0]) {
			effects = append(effects, path+" was not written by this command, and is overwritten.")
		}
		if err := confirm.require(effects...); err != nil {
			return err
		}
		if err := os.MkdirAll(args[0], 0o700); err != nil {
			return err
		}
		issued, err := ask(cmd, api.PostCredentials, request)
		if err != nil {
			return err
		}
		if err := issued.Meet(request); err != nil {
			return err
		}
		write := func(name string, data []byte, mode os.FileMode) error {
			return renameio.WriteFile(filepath.Join(args[0], name), data, mode, renameio.WithTempDir(args[0]), renameio.WithStaticPermissions(mode))
		}
		if err := errors.Join(write("ca.crt", issued.CA, 0o644), write("client.crt", issued.Cert, 0o644), write("client.key", issued.Key, 0o600)); err != nil {
			return err
		}
		if len(request.Prefixes) == 0 {
			say(cmd.ErrOrStderr(), "This client can read and change the keys of every other; --prefix confines one to its own.")
		}
		fmt.Fprintln(cmd.ErrOrStderr(), escape.Printable("Wrote ca.crt, client.crt and client.key into "+args[0]+". They work at these endpoints, the first on any node:"))
		fmt.Fprintln(cmd.OutOrStdout(), strings.Join(issued.Endpoints, "\n"))
		return nil
	}
	return onNode(cmd)
}
