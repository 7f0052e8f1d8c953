package revision

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"drover/internal/config"
)

func TestPositions(t *testing.T) {
	for _, c := range []struct {
		a, b  Position
		after bool
	}{
		{Position{"s", 1, 3}, Position{"s", 1, 2}, true},
		{Position{"s", 1, 2}, Position{"s", 1, 2}, false},
		{Position{"s", 2, 1}, Position{"s", 1, 9}, true}, // a restore
		{Position{"s", 1, 9}, Position{"s", 2, 1}, false},
		{Position{"t", 1, 9}, Position{"s", 1, 1}, false},
		{Position{"s", 1, 1}, Position{}, true},
		{Position{"s", 2, 2}, Position{Number: 5}, false},
	} {
		if got := c.a.After(c.b); got != c.after {
			t.Errorf("%v after %v: %v", c.a, c.b, got)
		}
	}
}

func TestACopyOlderThanTheLedgerRemembersIsStillOld(t *testing.T) {
	began := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
	version := func(i int) config.Files {
		return config.Files{config.MainFile: []byte("main"), "zone": []byte(strconv.Itoa(i))}
	}
	var ledger config.Ledger
	const last = 1000
	for i := 1; i <= last; i++ {
		ledger = ledger.After(version(i-1), version(i), config.Moment{Revision: int64(i), Time: began.Add(time.Duration(i) * time.Minute)}, nil)
	}
	for written, kept := range map[time.Time][]string{began: {"zone"}, began.AddDate(0, 0, 1): nil} {
		offer := Offer{Files: version(0), Copies: map[string]Copy{"zone": {Source: config.Provenance{Path: "/zone"}, Written: written}}}
		if out := Apply(offer, version(last), ledger); !slices.Equal(out.Kept, kept) || len(ledger.Former) > last/2 {
			t.Errorf("written %v: it keeps %v, and remembers %d files", written, out.Kept, len(ledger.Former))
		}
	}
}

func TestAChangeThatAnotherNodeHasCarriedIsNotMadeAgain(t *testing.T) {
	zone := func(content string) config.Files { return config.Files{"zone": []byte(content)} }
	ledger := config.Ledger{}.After(zone("base"), zone("urgent"), config.Moment{Revision: 2}, nil)
	ledger = ledger.After(zone("urgent"), zone("base"), config.Moment{Revision: 3}, nil)
	merged, conflicts := Change{Base: zone("base"), Number: 1, Files: zone("urgent")}.Rebase(zone("base"), ledger)
	if string(merged["zone"]) != "base" || len(conflicts) > 0 {
		t.Errorf("it gives %q, and the conflicts %v", merged, conflicts)
	}
}
