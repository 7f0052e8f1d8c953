package agent

import (
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"drover/internal/disk"
)

func TestTheNewestCopyIsKeptWhenTheClockHasGoneBack(t *testing.T) {
	a := isMember(t, t.TempDir())
	folder, made := filepath.Join(a.dir, keptFolder), ""
	for i := range keptCopies {
		if err := os.MkdirAll(filepath.Join(folder, stamp(time.Now().AddDate(1, 0, i))+"-removed"), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	if err := a.keep("removed", func(path string) error { made = path; return os.Mkdir(path, 0o700) }); err != nil {
		t.Fatal(err)
	}
	if kept := stamped(folder, "-removed"); len(kept) != keptCopies || kept[0] != filepath.Base(made) {
		t.Errorf("made %s, and kept %v", made, kept)
	}
}

func TestAStartRemovesUnfinishedSnapshots(t *testing.T) {
	for folder, suffix := range map[string]string{snapshotFolder: ".db", keptFolder: "-before-restore.db"} {
		dir := t.TempDir()
		path := filepath.Join(dir, folder, stamp(time.Now())+suffix)
		if err := disk.Replace(path, func(io.Writer) error { return nil }); err != nil {
			t.Fatal(err)
		}
		_ = disk.Replace(path, func(io.Writer) error {
			isMember(t, dir) // as if this process had been killed here
			if left := must(os.ReadDir(filepath.Dir(path))); len(left) != 1 || left[0].Name() != filepath.Base(path) {
				t.Errorf("%s holds %v", folder, left)
			}
			return nil
		})
	}
}
