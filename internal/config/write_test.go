package config

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"drover/internal/lab/pki"
)

func TestWrittenFilesLoadAsTheyWereAndNothingIsLost(t *testing.T) {
	root := t.TempDir()
	dir, outside := filepath.Join(root, "etc"), filepath.Join(root, "outside.html")
	pem := pki.NewAuthority("ca").Issue("site").PEM()
	files := Files{
		MainFile: []byte("cluster: lab\nnodes: 1\nsecret_file: secret\nbalancers:\n" +
			"  a: {listen: ':80', mode: http, respond: {file: " + outside + "}}\n" +
			"  b: {listen: ':443', mode: http, tls: {certificates: [./certs]}, respond: {file: ../up.html}}\n"),
		outside: []byte("absolute"), "../up.html": []byte("above"), "./certs/": nil, "certs/a.pem": pem,
	}
	there := map[string]string{"drover.yaml": "an edit", "certs/gone.pem": "a certificate"}
	for name, content := range there {
		if err := writePrivate(filepath.Join(dir, name), []byte(content)); err != nil {
			t.Fatal(err)
		}
	}

	written, err := WriteFiles(files, dir, "", time.Now())
	if err != nil {
		t.Fatal(err)
	}
	_, loaded, err := Load(filepath.Join(dir, "drover.yaml"), "")
	if err != nil || !loaded.SameContent(files.Bundle()) {
		t.Errorf("it loads as %q: %v", loaded.Files, err)
	}
	if beside, _ := os.ReadDir(root); len(beside) != 1 {
		t.Errorf("it wrote outside the folder: %v", beside)
	}
	for name, content := range there {
		if kept, err := os.ReadFile(filepath.Join(written.Replaced, name)); string(kept) != content {
			t.Errorf("%s is kept as %q: %v", name, kept, err)
		}
	}
	if info, err := os.Stat(filepath.Join(dir, "certs/a.pem")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the key has the mode %v: %v", info, err)
	}

	if err := os.WriteFile(outside, []byte("this machine's"), 0o600); err != nil {
		t.Fatal(err)
	}
	if again, err := WriteFiles(files, dir, "", time.Now()); err != nil || again.Replaced != "" || len(again.Shadowed) != 1 {
		t.Errorf("the second time: %+v, %v", again, err)
	}
}

func TestANodesOwnFilesAreWrittenWhereItReadsThem(t *testing.T) {
	dir := t.TempDir()
	own, page := filepath.Join(dir, "lab.yaml"), filepath.Join(dir, "pages", "a.html")
	files := Files{
		MainFile: []byte("cluster: lab\nnodes: 1\nsecret_file: secret\nbalancers: {a: {listen: ':80', mode: http, respond: {file: " + page + "}}}\n"),
		page:     []byte("current"),
	}
	for _, path := range []string{own, page} {
		must(t, writePrivate(path, []byte("behind")))
	}
	written, err := WriteFiles(files, dir, own, time.Now())
	must(t, err)
	_, loaded, err := Load(own, "")
	if err != nil || !loaded.SameContent(files.Bundle()) || len(written.Shadowed) > 0 {
		t.Errorf("after %+v it loads as %q: %v", written, loaded.Files, err)
	}
}

func TestALiveFileDoesNotStartFromAnOldCopy(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	file := &File{Path: path, Data: []byte("current"), ReadAt: time.Now().Add(-time.Hour), Former: []Digest{DigestOf([]byte("old"))}}
	for onDisk, want := range map[string]string{"old": "current", "rotated": "rotated"} {
		if err := os.WriteFile(path, []byte(onDisk), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := string(file.Watch().Bytes()); got != want {
			t.Errorf("with %q on the disk it gives %q", onDisk, got)
		}
	}
}
