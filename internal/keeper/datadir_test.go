package keeper

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"drover/internal/api"
	"drover/internal/disk"
	"drover/internal/notice"
)

func TestOneKeeperHasTheDataFolder(t *testing.T) {
	path := filepath.Join(t.TempDir(), strings.Repeat("deep", 30), "data")
	first, err := openDataDir(path, -1)
	must(t, err)
	listener, err := first.listen(-1)
	must(t, err)
	socket := filepath.Join(path, api.SocketName)
	for _, private := range []string{path, socket} {
		if info, err := os.Stat(private); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s is open to others, or missing: %v", private, err)
		}
	}
	_, err = openDataDir(path, -1)
	refuses(t, err, "another drover is running")

	// Its successor in an upgrade takes both over, and no client is turned away meanwhile.
	file, err := listener.File()
	must(t, err)
	defer file.Close()
	listener.Close()
	client, err := disk.Dial(t.Context(), socket)
	must(t, err)
	defer client.Close()
	second, err := openDataDir(path, first.lock)
	must(t, err)
	listener, err = second.listen(int(file.Fd()))
	must(t, err)
	defer listener.Close()
	served, err := listener.Accept()
	must(t, err)
	served.Close()

	second.close()
	if _, err := os.Stat(socket); err == nil {
		t.Error("the socket is left behind")
	}
}

func TestOnlyANewerDroversStateStopsAStart(t *testing.T) {
	for content, want := range map[string]struct {
		drained  bool
		warnings int
		err      error
	}{
		`{"format":1,"drained":true}`:   {drained: true},
		`{"format":1,"drai`:             {warnings: 1},
		`{"format":2,"drained":"soon"}`: {err: disk.ErrNewer},
	} {
		d := &dataDir{path: t.TempDir()}
		must(t, os.WriteFile(filepath.Join(d.path, stateFile), []byte(content), 0o600))
		got, err := d.readState(quiet)
		if got.Drained != want.drained || len(d.warnings.Messages(notice.DataFolder)) != want.warnings || !errors.Is(err, want.err) {
			t.Errorf("%s gives %+v, %v, and the warnings %v", content, got, err, d.warnings)
		}
	}
}
