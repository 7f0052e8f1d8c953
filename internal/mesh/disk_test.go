package mesh

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestIdentityIsMadeOnce(t *testing.T) {
	dir, ids := filepath.Join(t.TempDir(), "new"), make([]ID, 8)
	var racers sync.WaitGroup
	for i := range ids {
		racers.Go(func() { ids[i] = must(LoadIdentity(dir)) })
	}
	racers.Wait()
	if len(slices.Compact(ids)) != 1 || ids[0] == 0 || ids[0] == must(LoadIdentity(t.TempDir())) {
		t.Errorf("IDs %v", ids)
	}
	if files := must(os.ReadDir(dir)); len(files) != 1 {
		t.Errorf("left %v", files)
	}
}

func TestIdentityFile(t *testing.T) {
	for content, want := range map[string]string{
		`{"format":1,"id":"00000000000000ff","more":1}`: "00000000000000ff",
		`{"format":2,"id":[1]}`:                         "newer drover",
		`{"format":1,"id":"0"}`:                         "damaged",
		`{"format":1}`:                                  "damaged",
		`{"id":"ff"}`:                                   "damaged",
		``:                                              "damaged",
	} {
		path := filepath.Join(t.TempDir(), identityFile)
		write(t, path, content)
		id, err := LoadIdentity(filepath.Dir(path))
		got := id.String()
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) || string(must(os.ReadFile(path))) != content {
			t.Errorf("%q gives %s, want %s and an untouched file", content, got, want)
		}
	}
}

func TestMemoryReplacesDamageButNoNewerFormat(t *testing.T) {
	records := []record{{1, lan(11), profile{Host: "n1", Twin: true}}}
	for content, replaced := range map[string]bool{`{"format":1,"nodes":[{`: true, `{"format":2}`: false} {
		m := newMemory(t.TempDir())
		write(t, m.path, content)
		if got, err := m.load(); err == nil || got != nil {
			t.Errorf("%s loads as %v, %v", content, got, err)
		}
		err := m.save(records)
		got, _ := m.load()
		if replaced != (err == nil) || replaced != slices.EqualFunc(got, records, record.equal) {
			t.Errorf("saving over %s: %v, and then it holds %v", content, err, got)
		}
	}
}
