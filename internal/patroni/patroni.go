// Package patroni makes the files that Patroni and PostgreSQL need in the preset postgres.
package patroni

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	_ "embed"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"text/template"

	"drover/internal/pki"
)

// Folder holds the files, beside the config.
const Folder = "patroni"

// DefaultVersion is the PostgreSQL of Debian 12.
const DefaultVersion = 15

// versions is where Debian installs each major version.
const versions = "usr/lib/postgresql"

//go:embed patroni.yml.tmpl
var settings string

const passwords = `# Keep this file out of version control. The guide tells how to change a password.
postgresql:
  authentication:
    superuser: {password: "%s"}
    replication: {password: "%s"}
restapi:
  authentication: {username: patroni, password: "%s"}
`

// File is one file of Folder.
type File struct {
	Name string
	Data []byte
	Mode fs.FileMode
}

// InstalledVersion returns the newest PostgreSQL server below a machine's root, or 0.
func InstalledVersion(root fs.FS) (newest int) {
	servers, _ := fs.Glob(root, versions+"/*/bin/postgres") // the pattern is sound
	for _, server := range servers {
		if version, err := strconv.Atoi(path.Base(path.Dir(path.Dir(server)))); err == nil {
			newest = max(newest, version)
		}
	}
	return newest
}

// Files makes the settings for a major version of PostgreSQL, new passwords, and
// a certificate for the IPs that clients use.
func Files(version int, ips []string) ([]File, error) {
	var text bytes.Buffer
	programs := fmt.Sprintf("/%s/%d/bin", versions, version)
	if err := template.Must(template.New("").Parse(settings)).Execute(&text, programs); err != nil {
		return nil, err
	}
	cert, key, err := certificate(ips)
	if err != nil {
		return nil, err
	}
	return []File{
		{"patroni.yml", text.Bytes(), 0o644},
		{"passwords.yml", fmt.Appendf(nil, passwords, rand.Text(), rand.Text(), rand.Text()), 0o600},
		{"server.crt", cert, 0o644},
		{"server.key", key, 0o600},
	}, nil
}

func certificate(ips []string) (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	// Before version 15, libpq finds an IP only in the common name.
	request := &x509.Certificate{
		Subject: pkix.Name{CommonName: ips[0]}, NotBefore: pki.Epoch, NotAfter: pki.NoExpiry,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	pki.AddHosts(request, ips...)
	server, err := pki.SelfSign(request, key)
	if err != nil {
		return nil, nil, err
	}
	keyPEM, err = pki.KeyPEM(key)
	return pki.CertPEM(server.Cert), keyPEM, err
}
