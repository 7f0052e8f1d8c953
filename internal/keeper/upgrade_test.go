package keeper

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"drover/internal/api"
	"drover/internal/config"
)

// upgradeRig is an upgrader whose new binary is a script.
type upgradeRig struct {
	*upgrader
	unsettled, workerFails error
	replaced               int
	reexecuted             chan int
	failures               chan string
}

func newUpgradeRig(t *testing.T, script string) *upgradeRig {
	r := &upgradeRig{reexecuted: make(chan int, 2), failures: make(chan string, 2)}
	r.upgrader = &upgrader{
		binary: filepath.Join(t.TempDir(), "drover"), election: r, workers: r,
		config: func() *config.Config { return &config.Config{} },
		failed: func(why string) { r.failures <- why },
		reexecute: func(upgrades int) error {
			r.reexecuted <- upgrades
			return errors.New("text file busy")
		},
	}
	r.note(4, "")
	if script != "" {
		must(t, os.WriteFile(r.binary, []byte("#!/bin/sh\n"+script), 0o700))
	}
	return r
}

func (r *upgradeRig) Settle(context.Context) error { return r.unsettled }

func (r *upgradeRig) Replace(context.Context, string) error {
	if r.workerFails == nil {
		r.replaced++
	}
	return r.workerFails
}

func goodBinary() string { return `test -n "$` + trialVariable + `" && echo '` + trialAnswer() + `'` }

func TestARefusedUpgradeChangesNothingAndCanBeTriedAgain(t *testing.T) {
	for want, c := range map[string]struct {
		script                 string
		unsettled, workerFails error
	}{
		"still being handed over":                  {script: goodBinary(), unsettled: errors.New("still being handed over")},
		"no such file":                             {},
		"unknown flag: --label":                    {script: "echo unknown flag: --label; exit 2"},
		"not a drover that can take over":          {script: "echo reads handoff format 99."},
		"the old one serves on: unknown key `foo`": {script: goodBinary(), workerFails: errors.New("unknown key `foo`")},
	} {
		r := newUpgradeRig(t, c.script)
		r.unsettled, r.workerFails = c.unsettled, c.workerFails
		for try := 1; try <= 2; try++ {
			_, err := r.upgrade(t.Context(), api.None{})
			refuses(t, err, want)
			process, _ := r.process(t.Context(), api.None{})
			if process.Upgrades != 4+try || process.UpgradeError != <-r.failures || r.replaced+len(r.reexecuted) > 0 {
				t.Errorf("after %q it is %+v, and has replaced %d workers", want, process, r.replaced)
			}
		}
	}
}

func TestTheKeeperReplacesItselfOnlyOnceItHasAnswered(t *testing.T) {
	r := newUpgradeRig(t, goodBinary())
	request, answered := context.WithCancel(t.Context())
	before, err := r.upgrade(request, api.None{})
	if err != nil || before.Upgrades != 4 || r.replaced != 1 {
		t.Fatalf("it gives %+v, %v, and has replaced %d workers", before, err, r.replaced)
	}
	_, err = r.upgrade(t.Context(), api.None{})
	refuses(t, err, "an upgrade is under way")
	if len(r.reexecuted) > 0 {
		t.Fatal("it does not wait for its answer to go out")
	}
	answered()
	select {
	case failure := <-r.failures:
		refuses(t, errors.New(failure), "the worker was upgraded, but not the keeper: text file busy")
	case <-time.After(time.Minute):
		t.Fatal("it has not tried")
	}
	if upgrades := <-r.reexecuted; upgrades != 5 {
		t.Errorf("its successor would count %d upgrades", upgrades)
	}
}
