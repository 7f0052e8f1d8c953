package cron

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"drover/internal/lab/property"
)

func TestTimes(t *testing.T) {
	for _, c := range []struct{ text, zone, after, want string }{
		{"0 3 * * *", "UTC", "2027-01-02T03:00:00Z", "01-03 03:00:00+0000, 01-04 03:00:00+0000"},
		{"@daily", "Asia/Kolkata", "2027-01-02T00:00:00Z", "01-03 00:00:00+0530"},
		{"0 9 * feb mon-tue", "UTC", "2027-01-02T00:00:00Z", "02-01 09:00:00+0000, 02-02 09:00:00+0000, 02-08 09:00:00+0000"},
		{"0 0 5 * 7", "UTC", "2027-01-02T00:00:00Z", "01-03 00:00:00+0000, 01-05 00:00:00+0000"}, // either day, as in cron
		{"0 0 L * *", "UTC", "2027-02-02T00:00:00Z", "02-28 00:00:00+0000"},
		{"0 0 29 2 *", "Europe/Berlin", "2096-03-01T00:00:00Z", "02-29 00:00:00+0100"},
		{"*/20 * * * * *", "UTC", "2027-01-02T00:00:20.5Z", "01-02 00:00:40+0000, 01-02 00:01:00+0000"},
		{"@every 5s", "UTC", "2027-01-02T00:00:03Z", "01-02 00:00:05+0000, 01-02 00:00:10+0000"},
		{"30 2 * * *", "Europe/Berlin", "2027-03-27T12:00:00Z", "03-28 03:00:00+0200, 03-29 02:30:00+0200"},
		{"30 2 * * *", "Europe/Berlin", "2027-10-30T12:00:00Z", "10-31 02:30:00+0200, 11-01 02:30:00+0100"},
		{"@hourly", "Europe/Berlin", "2027-10-30T23:30:00Z", "10-31 02:00:00+0200, 10-31 02:00:00+0100, 10-31 03:00:00+0100"},
		{"30 * * * *", "Europe/Berlin", "2027-03-28T00:00:00Z", "03-28 01:30:00+0100, 03-28 03:30:00+0200"},
		{"0 12 * * *", "America/New_York", "2040-12-30T18:00:00Z", "12-31 12:00:00-0500, 01-01 12:00:00-0500"},
	} {
		zone, _ := Zone(c.zone)
		s, err := Parse(c.text, zone)
		if err != nil {
			t.Fatal(c.text, err)
		}
		due, _ := time.Parse(time.RFC3339, c.after)
		var got []string
		for range strings.SplitSeq(c.want, ",") {
			due = s.Next(due)
			got = append(got, due.In(zone).Format("01-02 15:04:05-0700"))
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s after %s: %v, want %s", s, c.after, got, c.want)
		}
	}
}

func TestADailyJobRunsOnceEachDayInEveryZone(t *testing.T) {
	for _, name := range ZoneNames() {
		zone, ok := Zone(name)
		if !ok {
			t.Fatalf("%s cannot be read", name)
		}
		for _, hour := range []int{0, 1, 2, 23} {
			s, _ := Parse(fmt.Sprintf("15 %d * * *", hour), zone)
			due := s.Next(time.Date(2028, 1, 1, 0, 0, 0, 0, zone))
			for range 366 {
				next := s.Next(due)
				if gap := next.Sub(due); gap < 22*time.Hour || gap > 26*time.Hour {
					t.Fatalf("%s: %s follows %s", s, next.In(zone), due.In(zone))
				}
				due = next
			}
			if got, want := due.In(zone).Format(time.DateTime), fmt.Sprintf("2029-01-01 %02d:15:00", hour); got != want {
				t.Errorf("%s: a year's runs end at %s", s, got)
			}
		}
	}
}

func TestAnyTextIsRefusedOrHasTimesThatDoNotDependOnWhenOneAsks(t *testing.T) {
	zone, _ := Zone("Australia/Lord_Howe")
	field := rapid.SampledFrom([]string{"*", "*", "*", "*", "1", "2", "0", "*/7", "1-3", "2,4", "5-1", "L", "fri#2", "*/0", ",", "-", "99", "@every", "3s", "@daily"})
	property.Check(t, func(t *rapid.T) {
		for _, words := range rapid.SliceOfN(rapid.SliceOfN(field, 0, 7), 30, 30).Draw(t, "texts") {
			s, err := Parse(strings.Join(words, " "), zone)
			if err != nil {
				continue
			}
			after := time.Unix(rapid.Int64Range(1.7e9, 2.5e9).Draw(t, "after"), 0)
			due := s.Next(after)
			if !due.After(after) || !s.Next(due.Add(-time.Millisecond)).Equal(due) || !s.Next(after.Add(due.Sub(after)/2)).Equal(due) {
				t.Fatalf("%s after %s is %s", s, after, due)
			}
		}
	})
}
