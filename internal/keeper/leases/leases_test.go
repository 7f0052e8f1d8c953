package leases

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"drover/internal/disk"
	"drover/internal/election"
	"drover/internal/lease/majority"
	"drover/internal/notice"
)

// world is a loop and a store.
type world struct {
	census   majority.Census
	standing Standing
	amends   int
	unsaved  []majority.Ledger
	saved    []majority.Ledger
}

func (w *world) Census(_ context.Context, roll majority.Roll) (majority.Census, error) {
	if roll.Compare(w.census.Roll) > 0 {
		w.census = majority.Census{Roll: roll}
	}
	return w.census, nil
}

func (w *world) AwaitUnsaved(context.Context) (majority.Ledger, error) {
	if len(w.unsaved) == 0 {
		return majority.Ledger{}, errors.New("the node is stopping")
	}
	ledger := w.unsaved[0]
	w.unsaved = w.unsaved[1:]
	return ledger, nil
}

func (w *world) Saved(_ context.Context, ledger majority.Ledger) error {
	w.saved = append(w.saved, ledger)
	return nil
}

func (w *world) Standing() Standing { return w.standing }

func (w *world) Amend(_ context.Context, change func(majority.Record, string, uint64) (majority.Record, bool)) error {
	w.amends++
	if next, changed := change(w.standing.Record, w.standing.Era, 1); changed {
		w.standing.Record = next
	}
	return nil
}

var ledger = majority.Ledger{Roll: majority.Roll{Epoch: 3, Voters: []election.NodeID{1, 1<<64 - 1}, Floor: 2}, Ceiling: 1002}

func TestTheClerkConfirmsWhatItHasWritten(t *testing.T) {
	w := &world{unsaved: []majority.Ledger{ledger}}
	clerk := &Clerk{DataDir: t.TempDir(), Loop: w}
	if err := clerk.Run(t.Context()); err != nil {
		t.Fatal(err)
	}
	read, err := Load(clerk.DataDir)
	if err != nil || !reflect.DeepEqual(read, ledger) || len(w.saved) != 1 || len(clerk.Warnings()) > 0 {
		t.Errorf("read %+v, %v; confirmed %v; warned %v", read, err, w.saved, clerk.Warnings())
	}
}

func TestTheClerkWarnsOfWhatItCannotWrite(t *testing.T) {
	w := &world{unsaved: []majority.Ledger{ledger}}
	clerk := &Clerk{DataDir: filepath.Join(os.DevNull, "data"), Loop: w}
	if err := clerk.Run(t.Context()); err != nil {
		t.Fatal(err)
	}
	if len(w.saved) > 0 || len(clerk.Warnings().Messages(notice.LeasesNotSaved)) != 1 {
		t.Errorf("confirmed %v; warned %v", w.saved, clerk.Warnings())
	}
}

func TestALedgerOfANewerReleaseIsLeftAlone(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, ledgerFile), []byte(`{"format": 2}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Load(dir); !errors.Is(err, disk.ErrNewer) {
		t.Errorf("got %v", err)
	}
}

func leading(voters ...election.NodeID) (*world, *Steward) {
	w := &world{standing: Standing{Store: majority.Store{Era: "a/1", Voters: voters}, Leads: true, Needed: true}}
	return w, NewSteward(slog.New(slog.DiscardHandler), w)
}

// settles reports whether some steps at one instant bring the roll to the store's voters.
func (w *world) settles(t *testing.T, s *Steward, now time.Time) bool {
	for range 5 {
		if !s.step(t.Context(), w, now) {
			return slices.Equal(w.census.Roll.All(), w.standing.Voters)
		}
	}
	return false
}

func TestOnlyALeaderWithAnExclusiveAddressMakesARoll(t *testing.T) {
	for _, standing := range []Standing{{Leads: true}, {Needed: true}} {
		w, s := leading(1)
		w.standing.Leads, w.standing.Needed = standing.Leads, standing.Needed
		if s.step(t.Context(), w, time.Now()) || w.amends > 0 {
			t.Errorf("%+v asks the store", standing)
		}
	}
}

func TestARollIsKeptUpWithoutAnExclusiveAddress(t *testing.T) {
	w, s := leading(1)
	now := time.Now()
	if !w.settles(t, s, now) {
		t.Fatalf("the first roll is %+v", w.census.Roll)
	}
	w.standing.Needed = false
	w.standing.Voters = []election.NodeID{2}
	if w.settles(t, s, now) || w.settles(t, s, now.Add(time.Hour)) {
		t.Fatal("the only voter is dropped without its word")
	}
	w.census.Sealed = []election.NodeID{1}
	if !w.settles(t, s, now.Add(time.Hour)) {
		t.Errorf("the roll is %+v", w.census.Roll)
	}
}

func TestARecoveryGivesTheFormerVotersTimeToAnswer(t *testing.T) {
	w, s := leading(1, 2, 3)
	now := time.Now()
	w.settles(t, s, now)
	w.standing.Era = "a/2"
	w.standing.Voters = []election.NodeID{3}
	if w.settles(t, s, now.Add(time.Hour)) {
		t.Fatal("they are dropped at once")
	}
	if !w.settles(t, s, now.Add(2*time.Hour)) {
		t.Errorf("the roll is %+v", w.census.Roll)
	}
}
