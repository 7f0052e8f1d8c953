package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"drover/internal/api"
	"drover/internal/config"
)

// prefixFlag adds --prefix. The function that it returns gives the checked values.
func prefixFlag(cmd *cobra.Command, purpose string) func() (config.KeyPrefixes, error) {
	given := cmd.Flags().StringArray("prefix", nil, purpose+" the keys that begin with this `text`; may be repeated")
	return func() (config.KeyPrefixes, error) {
		prefixes := config.KeyPrefixes(*given)
		if err := prefixes.Check(); err != nil {
			return nil, usageError{fmt.Errorf("--prefix: %w", err)}
		}
		return prefixes, nil
	}
}

func newStoreImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Add the keys and leases of an etcd's snapshot to the store",
		Long: `Add the keys and leases of another etcd to those of the store's outside clients.
FILE is from "etcdctl snapshot save", or a stopped etcd's member/snap/db. Either all
of it arrives or nothing, and no key of the store is overwritten.`,
		Example: `  etcdctl snapshot save etcd.db
  drover store import etcd.db`,
		Args: cobra.ExactArgs(1),
	}
	chosen := prefixFlag(cmd, "import only")
	return upheaval(cmd, "the store has the imported keys", func(args []string, c api.Confirmation) (result api.Upheaval, err error) {
		prefixes, err := chosen()
		if err != nil {
			return result, err
		}
		file, err := os.Open(args[0])
		if err != nil {
			return result, err
		}
		defer file.Close()
		if err = checkAtRest(file); err == nil {
			result, err = clientOf(cmd).Import(cmd.Context(), file, api.ImportRequest{Prefixes: prefixes, Confirmed: c.Confirmed})
		}
		if err != nil {
			err = fmt.Errorf("cannot import %s: %w", args[0], err)
		}
		return result, err
	})
}

// checkAtRest refuses what cannot be read twice, and a database that etcd holds the lock of.
func checkAtRest(file *os.File) error {
	info, err := file.Stat()
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file; name a snapshot, or member/snap/db in etcd's data folder")
	case lockedByOther(file):
		return errors.New("a running etcd is using it; stop that, or import a file of `etcdctl snapshot save`")
	}
	return nil
}

func newStoreExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export FILE",
		Short: "Save outside clients' keys and leases as a snapshot for an etcd",
		Long: `Save the keys and leases of the store's outside clients to FILE, or with - to
standard output, for "etcdutl snapshot restore". It has nothing of drover's own, and
is not encrypted. To back the store up, use "drover store snapshot".`,
		Example: `  drover store export --prefix /registry/ etcd.db`,
		Args:    cobra.ExactArgs(1),
	}
	confirm := yesFlag(cmd)
	chosen := prefixFlag(cmd, "export only")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		prefixes, err := chosen()
		if err != nil {
			return err
		}
		mayReplace := func(path string) error { return confirm.require(path + " is overwritten.") }
		return saveTo(cmd, args[0], mayReplace, func(w io.Writer) error { return clientOf(cmd).Export(cmd.Context(), w, prefixes) })
	}
	return onNode(cmd)
}
