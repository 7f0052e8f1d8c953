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
	"drover/internal/escape"
)

func newStoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "store", Short: "Found, back up, restore and recover the store", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usageError{errors.New("store needs one of found, snapshot, restore, recover and credentials")}
		},
	}
	cmd.AddCommand(newFoundCommand(), newSnapshotCommand(), newRestoreCommand(), newRecoverCommand(), newCredentialsCommand())
	return cmd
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
	client, confirm := clientFlag(cmd), yesFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := confirm.require(args[0] + " loses its place in the store, and can come back only as a new node, with its data folder moved aside."); err != nil {
			return err
		}
		_, err := api.Do(cmd.Context(), client(), api.PostForget, api.ForgetRequest{Node: args[0]})
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), escape.Printable(args[0]+" is forgotten"))
		}
		return err
	}
	return cmd
}

// upheavalFlags adds the flags of a destructive command, and returns what runs
// it: first without effect, to say what will be lost.
func upheavalFlags(cmd *cobra.Command) func(done string, call func(client *api.Client, confirmed bool) (api.Upheaval, error)) error {
	client, confirm := clientFlag(cmd), yesFlag(cmd)
	dry := cmd.Flags().Bool("dry-run", false, "only say what would happen")
	return func(done string, call func(*api.Client, bool) (api.Upheaval, error)) error {
		result, err := call(client(), false)
		if err != nil {
			return err
		}
		if *dry {
			confirm.tell(result.Effects)
			return nil
		} else if err := confirm.require(result.Effects...); err != nil {
			return err
		}
		if result, err = call(client(), true); err != nil {
			return err
		}
		if result.Kept != "" {
			done += "; what it replaced is kept in " + result.Kept
		}
		fmt.Fprintln(cmd.OutOrStdout(), escape.Printable(done))
		return nil
	}
}

func newFoundCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "found",
		Short: "Found the store without waiting for all of the founders",
		Long: `Found the store on this node alone. The others join it. Run this on one node
only, and only if no node of the cluster has a store.`,
		Args: cobra.NoArgs,
	}
	run := upheavalFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return run("the store is founded", func(client *api.Client, confirmed bool) (api.Upheaval, error) {
			return api.Do(cmd.Context(), client, api.PostFound, api.Confirmation{Confirmed: confirmed})
		})
	}
	return cmd
}

func newRecoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Start the store again from this node, after most voters are lost",
		Args:  cobra.NoArgs,
	}
	run := upheavalFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return run("the store is recovered", func(client *api.Client, confirmed bool) (api.Upheaval, error) {
			return api.Do(cmd.Context(), client, api.PostRecover, api.Confirmation{Confirmed: confirmed})
		})
	}
	return cmd
}

func newRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "restore FILE", Short: "Replace the whole cluster's store by a snapshot", Args: cobra.ExactArgs(1)}
	run := upheavalFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		return run("the store is restored", func(client *api.Client, confirmed bool) (result api.Upheaval, err error) {
			if _, err = file.Seek(0, io.SeekStart); err == nil {
				result, err = client.Restore(cmd.Context(), file, confirmed)
			}
			if err != nil {
				err = fmt.Errorf("cannot restore %s: %w", args[0], err)
			}
			return result, err
		})
	}
	return cmd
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
	client, confirm := clientFlag(cmd), yesFlag(cmd)
	plain := cmd.Flags().Bool("plain", false, "write etcd's own format, in which anyone can read outside clients' data")
	from := cmd.Flags().String("from", "", "with --plain, unseal the snapshot in this `file` instead of saving the store")
	save := func(w io.Writer) error {
		if *from == "" {
			return client().Snapshot(cmd.Context(), w, *plain)
		}
		sealed, err := os.Open(*from)
		if err != nil {
			return err
		}
		defer sealed.Close()
		if err := client().Unseal(cmd.Context(), w, sealed); err != nil {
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
	return cmd
}

func newCredentialsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "credentials DIR",
		Short: "Let an outside client, such as kube-apiserver, use the store",
		Long: `Write ca.crt, client.crt and client.key into DIR, and print the endpoints at
which they work. Outside clients share one key space, apart from drover's own.`,
		Example: `  drover store credentials /etc/kubernetes/pki/etcd
  cd /etc/kubernetes/pki/etcd
  etcdctl --endpoints https://127.0.0.1:7644 --cacert ca.crt --cert client.crt --key client.key put a b`,
		Args: cobra.ExactArgs(1),
	}
	var request api.CredentialsRequest
	cmd.Flags().StringVar(&request.Name, "name", "client", "the `name` in the certificate")
	cmd.Flags().BoolVar(&request.Revoke, "revoke-others", false, "make a new authority, which locks out every earlier client")
	client, days := clientFlag(cmd), cmd.Flags().Int("days", 3650, "how long the certificate is valid")
	confirm := yesFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *days < 1 || *days > 36500 {
			return usageError{fmt.Errorf("--days is from 1 to 36500, not %d", *days)}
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
		issued, err := api.Do(cmd.Context(), client(), api.PostCredentials, request)
		if err != nil {
			return err
		}
		write := func(name string, data []byte, mode os.FileMode) error {
			return renameio.WriteFile(filepath.Join(args[0], name), data, mode, renameio.WithTempDir(args[0]), renameio.WithStaticPermissions(mode))
		}
		if err := errors.Join(write("ca.crt", issued.CA, 0o644), write("client.crt", issued.Cert, 0o644), write("client.key", issued.Key, 0o600)); err != nil {
			return err
		}
		fmt.Fprintln(cmd.ErrOrStderr(), escape.Printable("Wrote ca.crt, client.crt and client.key into "+args[0]+". They work at these endpoints, the first on any node:"))
		fmt.Fprintln(cmd.OutOrStdout(), strings.Join(issued.Endpoints, "\n"))
		return nil
	}
	return cmd
}
