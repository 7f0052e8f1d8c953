package config

import (
	"bytes"
	"cmp"
	"embed"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/template"

	"drover/internal/escape"
)

// The presets.
const (
	PresetKubeadm    = "kubeadm"
	PresetK3s        = "k3s"
	PresetOKD        = "okd"
	PresetKubernetes = "kubernetes" // drover runs all of it
	PresetPostgres   = "postgres"
)

// Presets lists them.
func Presets() []string {
	return []string{PresetKubeadm, PresetK3s, PresetOKD, PresetKubernetes, PresetPostgres}
}

//go:embed presets/*.tmpl
var presetFiles embed.FS

// Preset is a first config for PostgreSQL or for one way to run Kubernetes, as the user typed it.
type Preset struct {
	Starter  // with no Backends or Port
	Kind     string
	Domain   string   // the cluster's zone is CLUSTER.DOMAIN
	Apps     []string // the IPs of OKD's ingress; empty: those of Address
	Machines []string // HOST or NAME=IP; empty: drover's own nodes
	Scan     string   // where OKD's machines are, beside or in place of Machines
	// Unverified is the user's word that every host in Scan is one of the machines.
	Unverified bool
	Forward    []string // name servers for all other names
	Pool       []string // for Services of type LoadBalancer
}

// Zone is the DNS zone of the cluster's names.
func (p Preset) Zone() string {
	return strings.ToLower(strings.TrimSpace(p.Cluster) + "." + strings.Trim(p.Domain, ". "))
}

// WithExamples fills in documentation addresses for those that are missing, and
// reports whether any were.
func (p Preset) WithExamples() (Preset, bool) {
	noAddress, noMachines := len(p.Address) == 0, p.Kind == PresetOKD && len(p.Machines) == 0 && p.Scan == ""
	if noAddress {
		p.Address = []string{"192.0.2.100"}
	}
	if noMachines {
		p.Machines = []string{
			"bootstrap=192.0.2.20", "control-plane0=192.0.2.21", "control-plane1=192.0.2.22", "control-plane2=192.0.2.23",
			"compute0=192.0.2.31", "compute1=192.0.2.32",
		}
	}
	return p, noAddress || noMachines
}

// presetView is what the templates see.
type presetView struct {
	Preset
	NodeList, AppsName string
	Hosts              []presetHost
}

type presetHost struct{ Name, Address string }

type presetPort struct {
	Preset presetView
	Port   int
}

// Text returns a commented config that Parse accepts, once the files that it names exist.
func (p Preset) Text() ([]byte, error) {
	if err := p.check(); err != nil {
		return nil, err
	}
	view := presetView{Preset: p, NodeList: p.nodeList(), AppsName: "api"}
	if len(p.Apps) > 0 {
		view.AppsName = "apps"
	}
	for _, machine := range p.Machines {
		name, address, named := strings.Cut(machine, "=")
		if !named {
			name, address = "", machine
		}
		if _, isIP := parseIP(strings.TrimSpace(address)); !isIP && p.Kind == PresetOKD {
			return nil, fmt.Errorf("--machine %s is not IP or NAME=IP; the preset okd admits machines to port 22623 by their IPs", escape.Quote(machine))
		}
		view.Hosts = append(view.Hosts, presetHost{name, address})
	}
	text, err := view.render()
	text = append(text, p.witness()...)
	if err = cmp.Or(err, checkStarter(text)); err != nil {
		return nil, err
	}
	return text, nil
}

func (p Preset) check() error {
	if p.Kind == PresetPostgres {
		if err := p.checkPostgres(); err != nil {
			return err
		}
	}
	switch {
	case !slices.Contains(Presets(), p.Kind):
		return fmt.Errorf("no preset is named %s; there are %s%s", escape.Quote(p.Kind), strings.Join(Presets(), ", "), didYouMean(p.Kind, Presets()))
	case len(p.Backends) > 0 || p.Port != 0:
		return errors.New("a preset has its own ports; in place of --backend and --listen-port, name the hosts with --machine")
	case p.Kind != PresetOKD && (len(p.Apps) > 0 || p.Scan != ""):
		return errors.New("only the preset okd takes --apps-address and --scan")
	case p.Kind == PresetKubernetes && len(p.Machines) > 0:
		return errors.New("the preset kubernetes runs on drover's own nodes, and takes no --machine")
	case p.Kind != PresetKubernetes && len(p.Pool) > 0:
		return errors.New("only the preset kubernetes takes --pool")
	case p.Scan != "" && !p.Unverified:
		return errors.New("any host in the range of --scan can get clients, and fetch the machines' secrets from port 22623; " +
			"list the machines with --machine, or add --unverified if the range holds nothing else")
	case p.Scan == "" && p.Unverified:
		return errors.New("--unverified needs --scan")
	}
	return nil
}

func (v presetView) render() ([]byte, error) {
	templates, err := template.New("").Funcs(template.FuncMap{
		"text": yamlText, "list": yamlList, "ips": yamlOneOrList,
		"on": func(v presetView, port int) presetPort { return presetPort{v, port} },
	}).ParseFS(presetFiles, "presets/*.tmpl")
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	err = templates.ExecuteTemplate(&text, v.Kind+".tmpl", v)
	return text.Bytes(), err
}
