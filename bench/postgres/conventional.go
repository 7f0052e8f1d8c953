package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"drover/internal/lab"
	"drover/internal/lab/pglab"
	"drover/internal/patroni"
	"drover/internal/phrase"
)

// Patroni reads this after the preset's files, so all but the store is the same.
const patroniOverride = `name: %[1]s
etcd3: {hosts: "%[3]s", use_proxies: false, protocol: http, cacert: null, cert: null, key: null}
restapi: {listen: "%[2]s:8008", connect_address: "%[2]s:8008"}
postgresql:
  data_dir: %[4]s/pgdata
  pgpass: %[4]s/pgpass
  listen: "%[2]s:5434"
  connect_address: "%[2]s:5434"
  parameters: {ssl_cert_file: ../server.crt, ssl_key_file: ../server.key}
`

// This is the haproxy.cfg of Patroni's sources, with the pace of the preset's check.
const haproxyConfig = `defaults
  mode tcp
  retries 2
  timeout connect 4s
  timeout client 30m
  timeout server 30m
  timeout check 2s
listen primary
  bind :5432
  option httpchk GET /primary
  http-check expect status 200
  default-server inter 500ms fall 2 rise 1 on-marked-down shutdown-sessions check port 8008
`

const keepalivedConfig = `vrrp_instance db {
  state BACKUP
  nopreempt
  interface eth0
  virtual_router_id 60
  virtual_ipaddress {
    %s
  }
}
`

// conventional is etcd, Patroni, HAProxy and keepalived on each machine.
type conventional struct{ db *pglab.Database }

func (c *conventional) each(format string) string {
	return strings.Join(phrase.Each(c.db.Hosts, func(h *lab.Host) string { return fmt.Sprintf(format, h.Name, h.IP()) }), ",")
}

func (c *conventional) install(db *pglab.Database) error {
	c.db = db
	proxy := haproxyConfig
	for _, host := range db.Hosts {
		proxy += fmt.Sprintf("  server %s %s:%d\n", host.Name, host.IP(), pglab.ServerPort)
	}
	for _, host := range db.Hosts {
		folder, err := db.CopyPatroni(host)
		if err != nil {
			return err
		}
		override := fmt.Sprintf(patroniOverride, host.Name, host.IP(), c.each("%[2]s:2379"), folder)
		err = errors.Join(
			os.WriteFile(filepath.Join(folder, "zz.yml"), []byte(override), 0o644),
			os.WriteFile(filepath.Join(host.Dir(), "haproxy.cfg"), []byte(proxy), 0o644),
			os.WriteFile(filepath.Join(host.Dir(), "keepalived.conf"), fmt.Appendf(nil, keepalivedConfig, db.Address), 0o644),
			os.Chmod(filepath.Join(folder, "server.key"), 0o600),
			os.Chmod(filepath.Dir(filepath.Dir(host.Dir())), 0o711), // the scratch folder
			exec.Command("chown", "-R", "postgres:", folder).Run(),
		)
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *conventional) boot(host *lab.Host) error {
	client, peer := fmt.Sprintf("http://%s:2379", host.IP()), fmt.Sprintf("http://%s:2380", host.IP())
	pids, err := os.MkdirTemp(host.Dir(), "run") // a reboot empties /run
	if err != nil {
		return err
	}
	for _, command := range [][]string{
		{
			"etcd", "--name", host.Name, "--data-dir", "etcd", "--initial-cluster", c.each("%s=http://%s:2380"),
			"--listen-client-urls", client, "--advertise-client-urls", client, "--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer,
		},
		{"haproxy", "-db", "-f", "haproxy.cfg"},
		{"keepalived", "-nlP", "-f", filepath.Join(host.Dir(), "keepalived.conf"), "-p", pids + "/parent.pid", "-r", pids + "/vrrp.pid"},
		{"setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups", "--reset-env", "patroni", patroni.Folder},
	} {
		cmd := exec.Command(command[0], command[1:]...)
		cmd.Dir = host.Dir()
		if _, err := host.Start(cmd); err != nil {
			return err
		}
	}
	return nil
}

func (c *conventional) prepare(ctx context.Context) error {
	_, err := c.db.Client.Run(exec.CommandContext(ctx, "etcdctl", "--endpoints", c.each("%[2]s:2379"), "--command-timeout=1m", "endpoint", "health"))
	return err
}
