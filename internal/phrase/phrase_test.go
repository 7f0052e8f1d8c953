package phrase

import (
	"fmt"
	"testing"
	"time"
)

func TestPhrases(t *testing.T) {
	letters := []string{"a", "b", "c"}
	groups := Gather([]string{"n1 full", "n2 down", "n3 full"}, func(item string) (string, string) { return item[:2], item[3:] })
	for want, got := range map[string]string{
		"1 address":             Count(1, "address"),
		"0 addresses":           Count(0, "address"),
		"2 nodes":               Count(2, "node"),
		"1s or 1m0s":            Join([]time.Duration{time.Second, time.Minute}, " or "),
		"[a and 2 more]":        fmt.Sprint(AtMost(1, letters)),
		"[a b c]":               fmt.Sprint(AtMost(3, letters)),
		"[n1, n3 full n2 down]": fmt.Sprint(Each(groups, func(g Group[string]) string { return g.List() + " " + g.Text })),
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
