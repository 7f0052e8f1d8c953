package cli

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"drover/internal/config"
	"drover/internal/kubepki"
	"drover/internal/phrase"
)

func presetFlags(cmd *cobra.Command, p *config.Preset) {
	flags := cmd.Flags()
	flags.StringVar(&p.Kind, "preset", "", "write a complete config for this `KIND` of cluster: "+strings.Join(config.Presets(), ", "))
	flags.StringVar(&p.Domain, "domain", "internal", "with a preset: the API is named api.CLUSTER.`DOMAIN`")
	flags.StringSliceVar(&p.Forward, "forward", nil, "with a preset: the `IP` of a name server for all other names")
	flags.StringSliceVar(&p.Machines, "machine", nil, "with a preset: a `HOST` or NAME=IP of Kubernetes, if that is not on drover's nodes; may be repeated")
	flags.StringSliceVar(&p.Pool, "pool", nil, "with the preset kubernetes: a `RANGE` of free IPs for Services of type LoadBalancer, as FIRST-LAST or a subnet")
	flags.StringVar(&p.Scan, "scan", "", "with the preset okd: the `RANGE` in which its machines get their addresses")
	flags.BoolVar(&p.Unverified, "unverified", false, "with --scan: trust every host in the range to be one of the machines")
	flags.StringSliceVar(&p.Apps, "apps-address", nil, "with the preset okd: a free `IP` for *.apps (default: that of --address)")
	_ = cmd.RegisterFlagCompletionFunc("preset", cobra.FixedCompletions(config.Presets(), cobra.ShellCompDirectiveNoFileComp)) // it exists
}

func refusePresetFlags(cmd *cobra.Command) error {
	for _, name := range []string{"domain", "forward", "machine", "pool", "scan", "unverified", "apps-address"} {
		if cmd.Flags().Changed(name) {
			return usageError{fmt.Errorf("--%s needs --preset", name)}
		}
	}
	return nil
}

func initPreset(w io.Writer, dir string, p config.Preset) error {
	p.Kind, p.Address = strings.ToLower(p.Kind), phrase.Each(p.Address, strings.TrimSpace)
	if p.Kind == config.PresetPostgres {
		return initPostgres(w, dir, p)
	}
	p, examples := p.WithExamples()
	text, err := p.Text()
	if err != nil {
		return usageError{err}
	}
	withCerts, certs := p.Kind == config.PresetKubernetes, kubepki.Request{
		Cluster: strings.TrimSpace(p.Cluster), Hosts: append(phrase.Each(p.Address, bareIP), "api."+p.Zone()),
		Services: netip.MustParsePrefix(config.DefaultKubeServices), Valid: kubeCertsDays * 24 * time.Hour,
	}
	if withCerts && examples {
		return usageError{errors.New("the preset kubernetes needs --address, which goes into its certificates")}
	} else if err := certs.Check(); withCerts && err != nil {
		return usageError{err}
	}
	keptSecret, err := writeStarter(dir, text)
	if err != nil {
		return err
	}
	edit, files := "Look over the config", "both files"
	if examples {
		edit = "Put your own addresses in place of the config's 192.0.2.x"
	}
	var certsReport strings.Builder
	if withCerts {
		files = "both files and " + config.KubePKI + "/"
		if err := ensureKubeCerts(&certsReport, filepath.Join(dir, config.KubePKI), certs); err != nil {
			return errors.Join(err, os.Remove(filepath.Join(dir, initConfigName))) // so that init can be run again
		}
	}
	printWritten(w, dir, keptSecret)
	fmt.Fprint(w, certsReport.String())
	if p.Unverified {
		fmt.Fprintf(w, "The scan is unverified: any host in %s can get clients and the machines' secrets.\n", strings.TrimSpace(p.Scan))
	}
	printNextSteps(w, dir, edit, files)
	fmt.Fprintf(w, "  5. %s\n     The guide is docs/guides/%s.md.\n", presetStep(p), p.Kind)
	return nil
}

// bareIP takes the prefix length or the interface off a floating IP.
func bareIP(text string) string {
	ip, _, _ := strings.Cut(text, "/")
	ip, _, _ = strings.Cut(ip, "%")
	return ip
}

// presetStep is what follows once drover runs.
func presetStep(p config.Preset) string {
	ip, name := bareIP(p.Address[0]), "api."+p.Zone()
	endpoint := ip + ":6443"
	if strings.Contains(ip, ":") {
		endpoint = "[" + ip + "]:6443"
	}
	switch p.Kind {
	case config.PresetKubeadm:
		return fmt.Sprintf("On the first server: kubeadm init --upload-certs --control-plane-endpoint %s --apiserver-cert-extra-sans %s",
			config.ShellWord(endpoint), name)
	case config.PresetK3s:
		return fmt.Sprintf("On the first server: k3s server --cluster-init --tls-san %s --tls-san %s", ip, name)
	case config.PresetOKD:
		return fmt.Sprintf("Have your name server pass %s on to %s, then boot OKD's machines.", p.Zone(), ip)
	}
	return "When the services are ready: kubectl --kubeconfig /etc/drover/pki/admin.conf get nodes"
}
