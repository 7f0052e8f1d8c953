package override

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"drover/internal/api"
)

func TestMergeGivesTheSameInAnyOrder(t *testing.T) {
	word := rapid.Custom(func(t *rapid.T) api.Override {
		o := api.Override{
			Backend: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "backend"), Version: rapid.Int64Range(1, 3).Draw(t, "version"),
			State: rapid.SampledFrom([]api.AdminState{"", api.AdminReady, api.AdminDrain, api.AdminMaint}).Draw(t, "state"),
		}
		if o.State == "" {
			o.Weight = rapid.IntRange(-1, 1).Draw(t, "weight")
		}
		return o
	})
	rapid.Check(t, func(t *rapid.T) {
		words := rapid.SliceOf(word).Draw(t, "words")
		var oneByOne []api.Override
		for _, o := range rapid.Permutation(words).Draw(t, "order") {
			oneByOne = merge(oneByOne, []api.Override{o})
		}
		if all := merge(words, words); !slices.Equal(all, oneByOne) || len(all) > 4 {
			t.Fatalf("%v, but one by one %v", all, oneByOne)
		}
	})
}

func TestOnlyUndoingWordsAreForgotten(t *testing.T) {
	words := []api.Override{{Backend: "old", State: api.AdminDrain, Version: 1}}
	for i := range 2 * maxEntries {
		words = append(words, api.Override{Backend: fmt.Sprint(i), State: api.AdminReady, Version: int64(i + 2)})
	}
	if kept := merge(words, nil); len(kept) != maxEntries || !slices.Contains(kept, words[0]) || !slices.Contains(kept, words[len(words)-1]) {
		t.Errorf("kept %d", len(kept))
	}
}

func TestPlan(t *testing.T) {
	backend := func(name, address string) api.BackendStats {
		return api.BackendStats{Name: name, Address: netip.MustParseAddrPort(address), ConfiguredWeight: 10}
	}
	pools := []api.PoolStats{
		{Name: "web", Backends: []api.BackendStats{backend("n1:80", "192.0.2.1:80"), backend("n2:80", "[2001:db8::2]:80")}},
		{Name: "web/shop", Backends: []api.BackendStats{backend("n1:81", "192.0.2.1:81")}},
		{Name: "webmail", Backends: []api.BackendStats{backend("n1:82", "192.0.2.1:82")}},
	}
	existing := []api.Override{
		{Pool: "web", Backend: "192.0.2.9:80", State: api.AdminDrain}, {Pool: "web", Backend: "[2001:db8::2]:80", State: api.AdminDrain},
	}
	for _, c := range []struct {
		request api.BackendRequest
		want    string
	}{
		{api.BackendRequest{Backend: "N1", State: "drain"}, "[{web n1:80 drain 0 0} {web/shop n1:81 drain 0 0} {webmail n1:82 drain 0 0}]"},
		{api.BackendRequest{Balancer: "web", Backend: "192.0.2.1", State: "drain"}, "[{web 192.0.2.1:80 drain 0 0} {web/shop 192.0.2.1:81 drain 0 0}]"},
		{api.BackendRequest{Balancer: "web", Exact: true, Backend: "n1", Weight: new(50), Percent: true}, "[{web n1:80  5 0}]"},
		{api.BackendRequest{Backend: "n2", State: "maint"}, "[{web [2001:db8::2]:80 ready 0 0} {web n2:80 maint 0 0}]"},
		{api.BackendRequest{Backend: "192.0.2.9", State: "ready"}, "[{web 192.0.2.9:80 ready 0 0}]"},
		{api.BackendRequest{Backend: "n3", State: "ready"}, "there are n1:80, n1:81, n1:82, n2:80"},
		{api.BackendRequest{Backend: "", State: "ready"}, "no backend has"},
		{api.BackendRequest{Balancer: "we", Backend: "n1", State: "ready"}, "no balancer is named"},
		{api.BackendRequest{Backend: "n1", Weight: new(257)}, "from 0 to 256"},
	} {
		planned, err := Plan(c.request, pools, existing)
		if got := fmt.Sprint(planned, err); !strings.Contains(got, c.want) {
			t.Errorf("%+v gives %s", c.request, got)
		}
	}
}

func open(dir string, peers ...Peer) *Book {
	return Open(Options{Dir: dir, Peers: func() []Peer { return peers }, Apply: func(context.Context, []api.Override) error { return nil }})
}

func TestPartitionHealsAndALaterWordOutranksAFastClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cut atomic.Bool
		b := open(t.TempDir())
		a := open(t.TempDir(), Peer{ID: "2", Name: "b", Exchange: func(ctx context.Context, l Ledger) (Ledger, error) {
			if cut.Load() {
				return Ledger{}, errors.New("cut")
			}
			return b.Exchange(ctx, l)
		}})
		go a.Run(t.Context(), nil)
		_, _ = b.Exchange(t.Context(), Ledger{format, []api.Override{{Backend: "x", State: api.AdminDrain, Version: 1 << 60}}})
		time.Sleep(2 * gossipEvery)
		cut.Store(true)
		if behind, _ := a.Set(t.Context(), []api.Override{{Backend: "x", State: api.AdminReady}}); !slices.Equal(behind, []string{"b"}) {
			t.Errorf("behind: %v", behind)
		}
		_, _ = b.Set(t.Context(), []api.Override{{Backend: "y", State: api.AdminDrain}})
		cut.Store(false)
		time.Sleep(2 * gossipEvery)
		if list := open(b.opts.Dir).List(); !slices.Equal(a.List(), list) || len(list) != 2 || list[0].State != api.AdminReady {
			t.Errorf("a has %v, and b's disk %v", a.List(), list)
		}
	})
}

func TestUnreadableFileStopsNothing(t *testing.T) {
	for content, kept := range map[string]bool{`{"form`: false, `{"format": 2, "overrides": {}}`: true} {
		path := filepath.Join(t.TempDir(), fileName)
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		b := open(filepath.Dir(path))
		warned := len(b.Warnings()) == 1
		_, err := b.Set(t.Context(), []api.Override{{Backend: "x", State: api.AdminDrain}})
		now, _ := os.ReadFile(path)
		if !warned || err != nil || len(b.List()) != 1 || (string(now) == content) != kept {
			t.Errorf("%s: warned %v, error %v, and the file is now %s", content, warned, err, now)
		}
	}
}
