package cli

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"drover/internal/config"
)

const (
	initConfigName = "drover.yaml"
	initSecretName = "secret"
)

func newInitCommand() *cobra.Command {
	var preset config.Preset
	starter := &preset.Starter
	cmd := &cobra.Command{
		Use:   "init [FOLDER]",
		Short: "Write a first config and a secret",
		Long: `Write a commented drover.yaml and a new secret into FOLDER, by default the
current one. Nothing is overwritten: a secret that is already there is kept.
Run it once, and copy both files to every node.

With --preset, the config is complete for PostgreSQL or one way to run Kubernetes:
  kubeadm, k3s  the API on a floating address, with its DNS name
  okd           the four balancers and the names that OKD and OpenShift need
  kubernetes    drover runs the whole cluster; its certificates are written too
  postgres      PostgreSQL that fails over, with Patroni's settings and passwords`,
		Example: `  drover init
  drover init /etc/drover --nodes 192.0.2.11,192.0.2.12,192.0.2.13 \
    --address 192.0.2.100 --backend 192.0.2.21:80 --backend 192.0.2.22:80
  drover init /etc/drover --preset kubeadm --address 192.0.2.100
  drover init /etc/drover --preset kubernetes --nodes 192.0.2.11,192.0.2.12,192.0.2.13 \
    --address 192.0.2.100 --pool 192.0.2.110-192.0.2.119`,
		Args:    cobra.MaximumNArgs(1),
		PostRun: func(cmd *cobra.Command, _ []string) { adviseWitness(cmd.OutOrStdout(), *starter) },
		RunE: func(cmd *cobra.Command, args []string) error {
			dir := "."
			if len(args) == 1 {
				dir = args[0]
			}
			starter.SecretFile = initSecretName
			if cmd.Flags().Changed("preset") {
				return initPreset(cmd.OutOrStdout(), dir, preset)
			} else if err := refusePresetFlags(cmd); err != nil {
				return err
			}
			text, err := starter.Text()
			if err != nil {
				return usageError{err}
			}
			keptSecret, err := writeStarter(dir, text)
			if err != nil {
				return err
			}
			edit := "Look over the config"
			if len(starter.Address) == 0 {
				edit = "Add a floating address to the config"
			}
			printWritten(cmd.OutOrStdout(), dir, keptSecret)
			printNextSteps(cmd.OutOrStdout(), dir, edit, "both files")
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&starter.Cluster, "cluster", "drover", "the cluster's `NAME`")
	flags.StringSliceVar(&starter.Nodes, "nodes", []string{"3"}, "a `LIST` of IP addresses or DNS names, or a count of nodes that find each other on the LAN")
	flags.StringVar(&starter.Witness, "witness", "", "a third `HOST` beside two nodes, which only votes; its IP address or its name")
	flags.StringSliceVar(&starter.Address, "address", nil, "a free `IP` to float between the nodes; several move together")
	flags.StringSliceVar(&starter.Backends, "backend", nil, "a `HOST:PORT` to balance over, or :PORT for a server on every node; may be repeated")
	flags.Uint16Var(&starter.Port, "listen-port", 0, "the `PORT` that the balancer listens on (default: the first backend's)")
	presetFlags(cmd, &preset)
	return cmd
}

func adviseWitness(w io.Writer, s config.Starter) {
	if s.Pair() && s.Witness == "" {
		fmt.Fprint(w, `
Of two nodes only one votes. If it fails, traffic fails over but changes freeze,
and all that is exclusive stops. Any small third machine mends that: add it to
"nodes" and name it under "witness", as --witness does, and it only votes.
`)
	}
}

// writeStarter writes both files, or leaves no file behind.
func writeStarter(dir string, text []byte) (keptSecret bool, err error) {
	configPath, secretPath := filepath.Join(dir, initConfigName), filepath.Join(dir, initSecretName)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return false, err
	}
	if err := createFile(configPath, text, 0o644); errors.Is(err, fs.ErrExist) {
		return false, fmt.Errorf("%s already exists, and init never overwrites; edit it, or name another folder", configPath)
	} else if err != nil {
		return false, err
	}
	key := make([]byte, config.MinSecretSize)
	rand.Read(key) // never fails
	err = createFile(secretPath, []byte(base64.StdEncoding.EncodeToString(key)+"\n"), 0o600)
	if keptSecret = errors.Is(err, fs.ErrExist); keptSecret {
		_, err = config.ReadSecret(secretPath)
	}
	if err != nil {
		return false, errors.Join(err, os.Remove(configPath))
	}
	return keptSecret, nil
}

// createFile fails if path exists, even as a dangling link.
func createFile(path string, data []byte, mode fs.FileMode) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func printWritten(w io.Writer, dir string, keptSecret bool) {
	configPath, secretPath := filepath.Join(dir, initConfigName), filepath.Join(dir, initSecretName)
	if keptSecret {
		fmt.Fprintf(w, "Wrote %s, and kept the existing %s.\n", configPath, secretPath)
	} else {
		fmt.Fprintf(w, "Wrote %s and %s.\n", configPath, secretPath)
	}
}

func printNextSteps(w io.Writer, dir, edit, files string) {
	fmt.Fprintf(w, `
Next:
  1. %s, then run: drover check %s
  2. Copy %s to /etc/drover/ on every node. Keep the secret at mode 600.
  3. On every node, run as root: drover run
  4. On any node, see the cluster: drover status
`, edit, config.ShellWord(filepath.Join(dir, initConfigName)), files)
}
