package config

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"drover/internal/escape"
)

// File is a file that the config names, with its content when it was loaded.
type File struct {
	Path   string // absolute, on this node
	Data   []byte
	ReadAt time.Time // when the cluster got it; see Bundle
	Former []Digest  // what the cluster had before
}

var errIsSecret = errors.New("is the cluster's secret, which must not be used for anything else")

// filePath reads a path, as it is written.
func (v value) filePath() (string, bool) {
	name, ok := v.scalar("the path of a file")
	switch {
	case strings.HasPrefix(name, "~/"):
		v.errorf("%s starts with ~, which only a shell understands; write the path in full", escape.Quote(name))
	case strings.ContainsFunc(name, unicode.IsControl):
		v.mismatch("the path of a file")
	default:
		return name, ok
	}
	return "", false
}

// file reads the file that v names and adds it to the bundle.
func (v value) file() *File {
	name, ok := v.filePath()
	if !ok {
		return nil
	}
	f, err := v.d.bundled(cmp.Or(strings.TrimRight(name, "/"), "/."), MaxFileSize) // a final slash would ask for a listing
	if err != nil {
		v.errorf("%v", err)
	}
	return f
}

// bundled reads a file of at most limit bytes and adds it to the bundle.
func (d *decoder) bundled(name string, limit int) (*File, error) {
	path := d.resolve(name)
	data, known := d.bundle.Files[name]
	if !known {
		var err error
		if path == d.cfg.SecretFile {
			err = errIsSecret
		} else if data, err = d.read(name); len(data) > limit {
			err = tooLarge(limit)
		}
		if err != nil {
			return nil, fmt.Errorf("%s %w", path, err)
		}
		if d.bundleSize+len(data) > MaxBundleSize {
			return nil, fmt.Errorf("with %s, the config and its files pass the limit of %d KiB", path, MaxBundleSize>>10)
		}
		if d.bundle.Files == nil {
			d.bundle.Files = map[string][]byte{}
		}
		d.bundle.Files[name] = data
		d.bundleSize += len(data)
		if !strings.HasSuffix(name, "/") { // which is a folder's listing
			d.cfg.Named = append(d.cfg.Named, File{Path: path, Data: data})
		}
	}
	if d.serviceFiles != nil {
		d.serviceFiles[name] = data
	}
	f := &File{Path: path, Data: data, ReadAt: d.bundle.ReadAt, Former: d.bundle.Ledger.formerOf(name)}
	if entry, has := d.bundle.Ledger.Files[name]; has {
		f.ReadAt = entry.Since.Time
	}
	return f, nil
}

// textFile is file for text that may start with a byte order mark.
func (v value) textFile() *File {
	f := v.file()
	if f != nil {
		f.Data = asUTF8(f.Data)
	}
	return f
}

// certificates reads a file with at least one PEM certificate.
func (v value) certificates() *File {
	f := v.textFile()
	if f == nil {
		return nil
	}
	blocks, whole := pemBlocks(f.Data)
	count := 0
	for _, block := range blocks {
		if block.Type != "CERTIFICATE" {
			continue
		}
		count++
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			v.errorf("certificate %d in %s cannot be parsed: %v", count, f.Path, err)
			return nil
		}
	}
	switch {
	case !whole && bytes.Contains(f.Data, []byte("-----BEGIN ")):
		v.errorf("%s has a PEM block that is damaged or cut short", f.Path)
	case count == 0:
		v.errorf("%s has no PEM certificate; expected a line -----BEGIN CERTIFICATE-----", f.Path)
	default:
		return f
	}
	return nil
}

// keyPair reads a certificate and its private key: both, or neither.
func keyPair(certAt, keyAt value) (cert, key *File) {
	cert, key = certAt.certificates(), keyAt.textFile()
	switch {
	case certAt.given() && !keyAt.given():
		certAt.errorf("a certificate needs its private key; add %s, which may name the same file", keyAt.key)
	case keyAt.given() && !certAt.given():
		keyAt.errorf("a private key needs its certificate; add %s", certAt.key)
	case cert == nil || key == nil:
	case bytes.Contains(key.Data, []byte("ENCRYPTED PRIVATE KEY-----")) || bytes.Contains(key.Data, []byte("4,ENCRYPTED")):
		keyAt.errorf("%s is protected by a passphrase; decrypt it with `openssl pkey`", key.Path)
	default:
		if _, err := tls.X509KeyPair(cert.Data, key.Data); err != nil {
			keyAt.errorf("%s is not the PEM private key of %s: %s", key.Path, cert.Path, strings.TrimPrefix(err.Error(), "tls: "))
		}
	}
	return cert, key
}

// token reads a file with a bearer token.
func (v value) token() *File {
	f := v.textFile()
	if f == nil {
		return nil
	}
	if token := bytes.TrimSpace(f.Data); len(token) == 0 {
		v.errorf("%s is empty; expected a bearer token", f.Path)
	} else if bytes.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		v.errorf("%s is not a bearer token, which is one word of ASCII on one line", f.Path)
	}
	return f
}
