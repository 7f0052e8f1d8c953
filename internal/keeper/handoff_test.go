package keeper

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"drover/internal/keeper/floating"
	"drover/internal/keeper/journal"
	"drover/internal/keeper/workers"
)

const storyVariable = "KEEPER_TEST_STORY"

// TestMain is also a keeper that does nothing but an upgrade, to this same binary.
func TestMain(m *testing.M) {
	story := os.Getenv(storyVariable)
	if story == "" {
		os.Exit(m.Run())
	}
	fmt.Println(playUpgrade(story))
}

func playUpgrade(story string) error {
	log := journal.NewLog(os.Stderr, journal.LogSettings{})
	from, err := takeHandoff()
	switch {
	case from == nil && err == nil:
		return firstKeeper(story)
	case err != nil:
		return from.goBack(log, err)
	case story == "new fails" && from.Failure == "", story == "both fail":
		return from.goBack(log, errors.New("cannot start"))
	}
	from.accept()
	flags, err := unix.FcntlInt(uintptr(from.Lock), unix.F_GETFD, 0)
	_, leaked := os.LookupEnv(handoffVariable)
	if err != nil || flags != unix.FD_CLOEXEC || leaked {
		return errors.New("the lock is lost, or children would get it or the handoff")
	}
	return fmt.Errorf("serves with the secret %s. %s", from.Secret, from.failure())
}

func firstKeeper(story string) error {
	data, err := openDataDir(os.Args[1], -1)
	if err != nil {
		return err
	}
	previous, err := unix.Open("/proc/self/exe", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	h := &handoff{
		Format: handoffFormat, ID: 1, Args: os.Args, Secret: []byte("s3cret"), Lock: data.lock, Control: -1, Previous: previous,
		Workers: &workers.Handoff{Private: workers.Socket{FD: -1}}, Floating: &floating.Handoff{Table: -1},
	}
	switch story {
	case "other format":
		h.Format++
	case "no binary":
		err := h.exec(filepath.Join(os.Args[1], "missing"))
		flags, _ := unix.FcntlInt(uintptr(h.Lock), unix.F_GETFD, 0)
		return fmt.Errorf("%w; the lock closes on exec: %v", err, flags == unix.FD_CLOEXEC)
	}
	return h.exec("/proc/self/exe")
}

func TestAHandoffCrossesAnExecAndGoesBackOnce(t *testing.T) {
	for story, want := range map[string]string{
		"works":        "serves with the secret s3cret.",
		"new fails":    "serves with the secret s3cret. the new binary failed to start, so the old keeper serves on: cannot start",
		"both fail":    "cannot start",
		"other format": "it reads handoffs of format 1, not 2",
		"no binary":    "no such file or directory; the lock closes on exec: true",
	} {
		keeper := exec.CommandContext(t.Context(), os.Args[0], t.TempDir())
		keeper.Env = append(os.Environ(), storyVariable+"="+story)
		output, err := keeper.CombinedOutput()
		if got := strings.TrimSpace(string(output)); err != nil || got != want {
			t.Errorf("%s: it says %q, want %q: %v", story, got, want, err)
		}
	}
}

func TestAHandoffVariableFromOutsideIsRefused(t *testing.T) {
	t.Setenv(handoffVariable, "yes")
	_, err := takeHandoff()
	refuses(t, err, "must not be set")
}
