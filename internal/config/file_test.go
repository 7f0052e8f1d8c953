package config

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newKeyPair(t *testing.T) (cert, key string) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	certDER, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	return pemText("CERTIFICATE", certDER), pemText("PRIVATE KEY", keyDER)
}

func pemText(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func TestNamedFiles(t *testing.T) {
	dir := t.TempDir()
	cert, key := newKeyPair(t)
	_, otherKey := newKeyPair(t)
	for name, content := range map[string]string{
		"cert": cert, "key": key, "other": otherKey, "both": bom + strings.ReplaceAll(cert+key, "\n", "\r\n"),
		"cut": cert + cert[:100], "junk": pemText("CERTIFICATE", []byte("junk")), "locked": pemText("ENCRYPTED PRIVATE KEY", nil),
		"empty": "\n", "huge": strings.Repeat("a", MaxFileSize+1),
	} {
		write(t, dir, name, content)
	}
	must(t, syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600))
	for keys, want := range map[string]string{
		"ca: cert, cert: cert, key: key":      "",
		"ca: both, cert: both, key: both":     "",
		"ca: key":                             "has no PEM certificate",
		"ca: cut":                             "damaged or cut short",
		"ca: junk":                            "cannot be parsed",
		"ca: absent":                          "absent is missing",
		"ca: .":                               "is a folder",
		"ca: pipe":                            "is not a regular file",
		"cert: cert":                          "needs its private key",
		"key: key":                            "needs its certificate",
		"cert: cert, key: other":              "does not match",
		"cert: cert, key: locked":             "passphrase",
		"node_cert: absent, node_key: absent": "",
		"node_cert: cert":                     "needs its private key",
		"node_key: key":                       "needs its certificate",
		"cert: cert, key: key, node_cert: cert, node_key: key": "has one certificate",
		"ca: cert, token_file: empty":                          "is empty",
		"ca: cert, token_file: cert":                           "is not a bearer token",
		"ca: cert, token_file: huge":                           "larger than the limit",
	} {
		text := withKey("check: {https: /, " + keys + "}")
		_, _, err := Load(write(t, dir, "drover.yaml", text), "")
		errs, _ := errors.AsType[Errors](err)
		if want != "" {
			expectOne(t, text, errs, want)
		} else if err != nil {
			t.Errorf("%s: %v", keys, err)
		}
	}
}

func TestSecretFaults(t *testing.T) {
	dir := t.TempDir()
	if _, err := ReadSecret(filepath.Join(dir, "absent")); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "is missing; copy it") {
		t.Errorf("absent: %v", err)
	}
	for _, c := range []struct {
		content string
		mode    fs.FileMode
		want    string
	}{
		{"", 0o600, "too short: 0 bytes"},
		{strings.Repeat("s", 31) + "\r\n", 0o600, "too short: 31 bytes"},
		{strings.Repeat("s", 32), 0o644, "is world-readable (mode 0644); run: chmod 600 '"},
		{strings.Repeat("s", 32), 0o602, "is world-writable"},
		{"s", 0o604, "; it also is world-readable"},
	} {
		path := write(t, dir, "my secret", c.content)
		must(t, os.Chmod(path, c.mode))
		if _, err := ReadSecret(path); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func TestSecretIsTheSameHoweverSaved(t *testing.T) {
	dir := t.TempDir()
	text := strings.Repeat("a", 20) + "\n" + strings.Repeat("b", 20)
	endsInLF := strings.Repeat("\x00\xff", 15) + "\r\n"
	likeUTF16 := "\xff\xfe" + strings.Repeat("\x41\x4e", 15)
	for want, forms := range map[string][]string{
		text:      {text, text + "\n", bom + strings.ReplaceAll(text, "\n", "\r\n") + "\r\n", inUTF16(text+"\r\n", binary.LittleEndian)},
		endsInLF:  {endsInLF, endsInLF + "\n", bom + endsInLF + "\r\n"},
		likeUTF16: {likeUTF16, likeUTF16 + "\r\n"},
	} {
		for _, form := range forms {
			if got, err := ReadSecret(write(t, dir, "secret", form)); err != nil || string(got) != want {
				t.Errorf("%q: got %q, %v", form, got, err)
			}
		}
	}
}

func TestLiveFile(t *testing.T) {
	dir := t.TempDir()
	path := write(t, dir, "token", "older than the bundle")
	live := (&File{Path: path, Data: []byte("bundled")}).Watch()
	expect := func(step, want string) {
		t.Helper()
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				if got := live.Bytes(); string(got) != want {
					t.Errorf("%s: got %q, want %q", step, got, want)
				}
			})
		}
		wg.Wait()
	}
	expect("at first", "bundled")
	write(t, dir, "token", "one")
	expect("rewritten", "one")
	must(t, os.Rename(write(t, dir, "next", "two"), path))
	expect("replaced", "two")
	write(t, dir, "token", "")
	expect("emptied", "two")
	must(t, os.Remove(path))
	expect("removed", "two")
	write(t, dir, "token", bom+"three")
	expect("back", "three")
}

func TestLiveFileKeepsWholePEM(t *testing.T) {
	dir := t.TempDir()
	old, _ := newKeyPair(t)
	next, _ := newKeyPair(t)
	live := (&File{Path: filepath.Join(dir, "ca"), Data: []byte(old)}).Watch()
	write(t, dir, "ca", next+old[:100])
	if !bytes.Equal(live.Bytes(), []byte(old)) {
		t.Error("took a half-written file")
	}
	write(t, dir, "ca", next+old)
	if !bytes.Equal(live.Bytes(), []byte(next+old)) {
		t.Error("missed the finished file")
	}
}
