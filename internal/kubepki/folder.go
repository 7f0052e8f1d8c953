package kubepki

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/util/keyutil"
)

const (
	public  fs.FileMode = 0o644
	private fs.FileMode = 0o600
)

// folder reads the files that are there, and gathers those to write.
type folder struct {
	dir     string
	pending []file
}

type file struct {
	name string
	data []byte
	mode fs.FileMode
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f *folder) has(name string) bool {
	_, err := os.Lstat(f.path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

// read leaves out a byte order mark, which hides a PEM block from Go.
func (f *folder) read(name string) ([]byte, error) {
	data, err := os.ReadFile(f.path(name))
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}

func (f *folder) put(name string, data []byte, mode fs.FileMode) {
	if old, err := os.ReadFile(f.path(name)); err != nil || !bytes.Equal(old, data) {
		f.pending = append(f.pending, file{name, data, mode})
	}
}

func (f *folder) identity(name string) (id identity, err error) {
	if id.certPEM, err = f.read(name + ".crt"); err != nil {
		return id, err
	}
	if id.keyPEM, err = f.read(name + ".key"); err != nil {
		return id, err
	}
	pair, err := tls.X509KeyPair(id.certPEM, id.keyPEM)
	if err != nil {
		return id, err
	}
	id.cert, id.key = pair.Leaf, pair.PrivateKey.(crypto.Signer) // every kind that tls reads is one
	return id, nil
}

func (f *folder) putIdentity(name string, id identity) {
	f.put(name+".key", id.keyPEM, private)
	f.put(name+".crt", id.certPEM, public)
}

// authority makes a new one only where there is no trace of another.
func (f *folder) authority(name string, leaves []leaf, now time.Time) (identity, error) {
	used := f.has(name+".crt") || f.has(name+".key")
	for _, l := range leaves {
		used = used || l.authority == name && f.has(l.file+".crt")
	}
	if !used {
		id, err := newAuthority(name, now)
		f.putIdentity(name, id)
		return id, err
	}
	id, err := f.identity(name)
	switch {
	case err != nil:
	case !id.cert.IsCA:
		err = errors.New("its certificate is not an authority's")
	case now.After(id.cert.NotAfter):
		err = fmt.Errorf("it expired on %s", id.cert.NotAfter.Format(time.DateOnly))
	default:
		return id, nil
	}
	return id, fmt.Errorf("cannot use the authority in %s.crt and .key: %w; a new one would lock out the cluster's nodes and users, "+
		"so restore both files, or name an empty folder to start afresh", f.path(name), err)
}

// signingKey keeps the key of the service accounts' tokens. It is RSA, which all
// that verify such tokens support.
func (f *folder) signingKey() error {
	data, err := f.read("sa.key")
	if !f.has("sa.key") && !f.has("sa.pub") {
		var key *rsa.PrivateKey
		if key, err = rsa.GenerateKey(rand.Reader, 2048); err != nil {
			return err
		}
		data = encode("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key))
		f.put("sa.key", data, private)
	}
	var keys []any
	if err == nil {
		keys, err = keyutil.ParsePublicKeysPEM(data)
	}
	if err != nil {
		return fmt.Errorf("cannot use %s: %w; a new key would void the tokens of all service accounts, so restore the file", f.path("sa.key"), err)
	}
	if f.has("sa.pub") { // it may list earlier keys too
		return nil
	}
	der, err := x509.MarshalPKIXPublicKey(keys[0])
	f.put("sa.pub", encode("PUBLIC KEY", der), public)
	return err
}

// commit writes all files under other names first, so a full disk changes nothing.
func (f *folder) commit() (written []string, err error) {
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return nil, err
	}
	var staged []string
	for _, file := range f.pending {
		temp, err := os.CreateTemp(f.dir, "."+file.name)
		if err != nil {
			return nil, err
		}
		defer func() { _ = os.Remove(temp.Name()) }() // unless it has been renamed
		_, err = temp.Write(file.data)
		if err := errors.Join(err, temp.Chmod(file.mode), temp.Sync(), temp.Close()); err != nil {
			return nil, err
		}
		staged = append(staged, temp.Name())
	}
	for i, file := range f.pending {
		if err := os.Rename(staged[i], f.path(file.name)); err != nil {
			return written, err
		}
		written = append(written, file.name)
	}
	return written, nil
}
