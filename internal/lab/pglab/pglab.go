// Package pglab sets up the preset postgres on lab hosts as its guide says, and
// keeps account of the rows that the database confirms.
package pglab

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"drover/internal/lab"
	"drover/internal/lab/cluster"
	"drover/internal/patroni"
	"drover/internal/phrase"
	"drover/internal/wakeup"
)

// The ports of the preset.
const (
	PrimaryPort  = 5432
	StandbysPort = 5433
	ServerPort   = 5434
	PatroniPort  = 8008
)

// Patience bounds each wait.
const Patience = 3 * time.Minute

// Database is the machines of one PostgreSQL, and a host for its clients.
type Database struct {
	Hosts   []*lab.Host
	Client  *lab.Host
	Address netip.Addr // the floating one
	Folder  string     // what `drover init` wrote

	binary, password string
}

var superuserPassword = regexp.MustCompile(`superuser: \{password: "(\w+)"`)

// Init runs `drover init --preset postgres` for the hosts. It starts nothing.
func Init(binary string, hosts []*lab.Host, client *lab.Host) (*Database, error) {
	d := &Database{
		Hosts: hosts, Client: client, binary: binary,
		Address: client.Interfaces()[0].LAN.Addr(100), Folder: filepath.Join(client.Dir(), "db"),
	}
	ips := phrase.Each(hosts, func(host *lab.Host) string { return host.IP().String() })
	_, err := client.Run(exec.Command(binary, "init", d.Folder, "--preset=postgres",
		"--nodes="+strings.Join(ips, ","), "--address="+d.Address.String()))
	if err != nil {
		return nil, err
	}
	passwords, err := os.ReadFile(d.patroniFile("passwords.yml"))
	if err != nil {
		return nil, err
	}
	match := superuserPassword.FindSubmatch(passwords)
	if match == nil {
		return nil, errors.New("passwords.yml has no password for the superuser")
	}
	d.password = string(match[1])

	// /dev/shm is the real machine's, and a power cut would leave files in it.
	settings, err := os.ReadFile(d.patroniFile("patroni.yml"))
	if err != nil {
		return nil, err
	}
	edited := strings.Replace(string(settings), "\n  parameters:\n", "\n  parameters:\n    dynamic_shared_memory_type: sysv\n", 1)
	return d, os.WriteFile(d.patroniFile("patroni.yml"), []byte(edited), 0o644)
}

func (d *Database) patroniFile(name string) string {
	return filepath.Join(d.Folder, patroni.Folder, name)
}

// CopyPatroni gives a host Patroni's files, and returns their folder.
func (d *Database) CopyPatroni(host *lab.Host) (string, error) {
	folder := filepath.Join(host.Dir(), patroni.Folder)
	return folder, os.CopyFS(folder, os.DirFS(d.patroniFile("")))
}

// Install gives a host drover and the preset, with more lines in its config.
func (d *Database) Install(host *lab.Host, more string) (*cluster.Node, error) {
	config, err := os.ReadFile(filepath.Join(d.Folder, "drover.yaml"))
	if err != nil {
		return nil, err
	}
	secret, err := os.ReadFile(filepath.Join(d.Folder, "secret"))
	if err != nil {
		return nil, err
	}
	if _, err := d.CopyPatroni(host); err != nil {
		return nil, err
	}
	return cluster.Install(host, d.binary, string(config)+more, string(secret))
}

// Admit gives patronictl on a node its credentials for the store.
func Admit(n *cluster.Node) error {
	_, err := n.CLI("store", "credentials", "--prefix=/patroni/", filepath.Join(n.Dir(), patroni.Folder, "store"))
	return err
}

// Patronictl runs that program on a host that has Patroni's files.
func Patronictl(ctx context.Context, host *lab.Host, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "patronictl", append([]string{"-c", "."}, args...)...)
	cmd.Dir = filepath.Join(host.Dir(), patroni.Folder)
	return host.Run(cmd)
}

// await repeats a look until it finds nothing missing.
func await(ctx context.Context, look func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	for {
		missing := look(ctx)
		if missing == nil {
			return nil
		}
		if !wakeup.Sleep(ctx, 250*time.Millisecond) {
			return fmt.Errorf("gave up waiting: %w", missing)
		}
	}
}
