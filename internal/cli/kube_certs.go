package cli

import (
	"fmt"
	"io"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/config"
	"drover/internal/escape"
	"drover/internal/kubepki"
	"drover/internal/phrase"
)

// kubeCertsDays is how long certificates are valid by default.
const kubeCertsDays = 3650

func newKubeCertsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "certs FOLDER",
		Short: "Make or renew the certificates and kubeconfigs of a control plane",
		Long: `Write into FOLDER all certificates, keys and kubeconfigs that kube-apiserver, the
controller manager and the scheduler need, and admin.conf for kubectl. Every node
uses the same files.

Run it again to add an address or to renew. It replaces a certificate that lacks
an address or has less than a third of its time left. It never replaces an
authority, the key of the service accounts or that of the Secrets. "drover apply"
rolls the change out.`,
		Example: `  drover kube certs /etc/drover/pki --address 192.0.2.100,api.k8s.internal
  kubectl --kubeconfig /etc/drover/pki/admin.conf get namespaces`,
		Args: cobra.ExactArgs(1),
	}
	var request kubepki.Request
	flags := cmd.Flags()
	flags.StringSliceVar(&request.Hosts, "address", nil, "a `LIST` of the API's IP addresses and DNS names; admin.conf uses the first (default: those that the folder has)")
	flags.StringVar(&request.Cluster, "cluster", "", "the cluster's `NAME` in the kubeconfigs (default: the one that they have, or k8s)")
	flags.TextVar(&request.Services, "service-range", netip.MustParsePrefix(config.DefaultKubeServices), "the `SUBNET` of Services, as kube-apiserver is given it")
	flags.BoolVar(&request.Renew, "renew", false, "replace also the certificates that are still good")
	flags.BoolVar(&request.Encrypt, "encrypt", false, "begin to encrypt Secrets in a cluster that did not, once all its API servers have encryption.yaml")
	days := flags.Int("days", kubeCertsDays, "how long new certificates are valid")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *days < 1 || *days > 36500 {
			return usageError{fmt.Errorf("--days is from 1 to 36500, not %d", *days)}
		}
		request.Valid, request.Hosts = time.Duration(*days)*24*time.Hour, phrase.Each(request.Hosts, strings.TrimSpace)
		request = request.Continuing(args[0])
		if err := request.Check(); err != nil {
			return usageError{fmt.Errorf("--address or --service-range: %w", err)}
		}
		return ensureKubeCerts(cmd.OutOrStdout(), args[0], request)
	}
	return cmd
}

func ensureKubeCerts(w io.Writer, dir string, request kubepki.Request) error {
	written, err := kubepki.Ensure(dir, request, time.Now())
	switch {
	case err != nil:
		return err
	case len(written) == 0:
		fmt.Fprintln(w, escape.Printable("All certificates in "+dir+" are good; nothing was written."))
	case len(written) <= 6:
		fmt.Fprintln(w, escape.Printable("Wrote "+strings.Join(written, ", ")+" into "+dir+"."))
	default:
		fmt.Fprintln(w, escape.Printable(fmt.Sprintf("Wrote %d files into %s. For kubectl: export KUBECONFIG=%s",
			len(written), dir, config.ShellWord(filepath.Join(dir, "admin.conf")))))
	}
	if kubepki.OnlyDecrypts(dir) {
		fmt.Fprintln(w, "Secrets are not encrypted yet. Once all API servers run with encryption.yaml, run this again with --encrypt.")
	}
	return nil
}
