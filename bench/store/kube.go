package main

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"drover/internal/lab/cluster"
)

func kube(ctx context.Context, r *rig) (string, error) {
	if err := r.install(3, false, ""); err != nil {
		return "", err
	}
	status, err := r.whole(ctx)
	if err != nil {
		return "", err
	}
	at := slices.IndexFunc(r.nodes, func(n *cluster.Node) bool { return n.Name == status.Store.Leader })
	leader, n := r.nodes[at], r.nodes[(at+1)%3]
	if err := startAPIServer(n); err != nil {
		return "", err
	}
	const maps = "https://127.0.0.1:6443/api/v1/namespaces/default/configmaps"
	curl := func(args ...string) (out string, err error) {
		for began := time.Now(); time.Since(began) < 2*patience && ctx.Err() == nil; time.Sleep(500 * time.Millisecond) {
			if out, err = n.Run(exec.Command("curl", append(args, "-fsSk", "-m10", "-HAuthorization: Bearer token")...)); err == nil {
				break
			}
		}
		return out, err
	}
	create := func() error {
		_, err := curl("-HContent-Type: application/json", "-d", `{"metadata": {"generateName": "made-"}}`, maps)
		return err
	}
	if err := errors.Join(create(), leader.PowerOff(), create()); err != nil {
		return "", err
	}
	time.Sleep(12 * time.Second) // for two of its compactions
	config, err := os.ReadFile(n.ConfigFile())
	if err := errors.Join(err, n.Configure(string(config)+"# changed\n")); err != nil {
		return "", err
	}
	applied, err := n.CLI("apply", n.ConfigFile())
	listed, unlisted := curl(maps)
	if err := errors.Join(err, unlisted); err != nil || strings.Count(listed, `"generateName"`) < 2 {
		return "", errors.Join(err, fmt.Errorf("the API server lists: %s", listed))
	}
	return "objects were made before and after the leader lost power; after compactions, drover " + strings.TrimSpace(applied), nil
}

func startAPIServer(n *cluster.Node) error {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	_, unissued := n.Credentials()
	if err := errors.Join(err, unissued); err != nil {
		return err
	}
	pki := func(name string) string { return filepath.Join(n.Dir(), "pki", name) }
	signer := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})
	if err := errors.Join(os.WriteFile(pki("sa.key"), signer, 0o600), os.WriteFile(pki("tokens"), []byte("token,admin,1,system:masters\n"), 0o600)); err != nil {
		return err
	}
	_, err = n.Host.Start(exec.Command("kube-apiserver",
		"--etcd-servers=https://127.0.0.1:7644", "--etcd-compaction-interval=5s",
		"--etcd-cafile="+pki("ca.crt"), "--etcd-certfile="+pki("client.crt"), "--etcd-keyfile="+pki("client.key"),
		"--advertise-address="+n.IP().String(), "--cert-dir="+pki("serving"), "--token-auth-file="+pki("tokens"),
		"--service-account-issuer=https://lab.example", "--service-cluster-ip-range=10.96.0.0/16",
		"--service-account-key-file="+pki("sa.key"), "--service-account-signing-key-file="+pki("sa.key")))
	return err
}
