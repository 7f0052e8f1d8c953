package address

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"drover/internal/config"
	"drover/internal/election"
	"drover/internal/lab/labtest"
	"drover/internal/notice"
)

func TestAcquireRunsUntilItSucceedsAndOnceForEachOccasion(t *testing.T) {
	var running sync.WaitGroup
	all := Announcers{"link": Neighbours{}, "acquire": &Acquirer{Services: Services{
		Node: "n1", Event: func(notice.Kind, string, string) {}, Changed: func() {}, Go: running.Go,
	}}}
	defer running.Wait()
	defer all.Close(true)
	dir := t.TempDir()
	duty := Duty{
		View:    election.View{Role: election.Holding, Term: 1, Announcements: 3},
		Address: config.Address{Name: "api", Acquire: []string{"sh", "-c", `cd "$0" && test -e allowed && echo $DROVER_NODE $DROVER_IP >>runs`, dir}},
		Held:    true,
	}
	duty.Address.IPs = append(duty.Address.IPs, ip4)
	if s := all.Announce(duty); !s.Pending || !s.OnLink || s.Rounds != 3 {
		t.Fatalf("before the kernel has the address: %+v", s)
	}
	duty.State.Applied.Mode = Held
	labtest.Eventually(t, "a warning", func() bool {
		s := all.Announce(duty)
		return s.Pending && len(s.Warnings.Messages(notice.AcquireFailed)) == 1
	})
	if err := os.WriteFile(filepath.Join(dir, "allowed"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for want := 1; want <= 2; want++ {
		labtest.Eventually(t, "the command to succeed", func() bool { return !all.Announce(duty).Pending })
		if runs, _ := os.ReadFile(filepath.Join(dir, "runs")); string(runs) != strings.Repeat("n1 198.51.100.100\n", want) {
			t.Fatalf("after %d occasions it has run as %q", want, runs)
		}
		duty.Victories++
	}
}
