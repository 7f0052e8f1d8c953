package cli

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestSince(t *testing.T) {
	zone := time.FixedZone("", 2*3600)
	now := time.Date(2027, 1, 2, 12, 0, 0, 0, zone)
	for text, want := range map[string]string{
		"10m": "2027-01-02 11:50:00", "1d 2h": "2027-01-01 10:00:00", "11:30": "2027-01-02 11:30:00", "23:30:05": "2027-01-01 23:30:05",
		"2026-12-24": "2026-12-24 00:00:00", "2026-12-24T10:00Z": "2026-12-24 12:00:00", "Dec  3 10:15:02.118": "2026-12-03 10:15:02",
	} {
		if got, err := parseSince(text, now); err != nil || got.In(zone).Format(time.DateTime) != want {
			t.Errorf("%q is %v, want %s: %v", text, got, want, err)
		}
	}
	for _, text := range []string{"", "10", "-5m", "soon", "2027-13-01", "25:00"} {
		if got, err := parseSince(text, now); err == nil {
			t.Errorf("%q is %v", text, got)
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		at := now.Add(-time.Duration(random.Int64N(300*24*3600*1000)) * time.Millisecond)
		for _, text := range []string{at.UTC().Format(time.RFC3339Nano), at.Format("2006-01-02 15:04:05.000"), at.Format(time.StampMilli), now.Sub(at).String()} {
			if got, err := parseSince(text, now); err != nil || !got.Equal(at) {
				t.Fatalf("%q is %v, want %v: %v", text, got, at, err)
			}
		}
	}
}
