package health

import (
	"strings"
	"testing"
)

func TestThreshold(t *testing.T) {
	results := map[rune]Result{
		'u': {State: Up},
		'k': {State: Up, ReadinessUnknown: true},
		'n': {State: NotReady, Reason: "HTTP 503"},
		'm': {State: NotReady, Reason: "HTTP 500"},
		'r': {State: Unreachable, Reason: "refused"},
		's': {State: Unreachable, Reason: "timeout", Silent: true},
		'h': {State: Unreachable, Reason: "no route", Silent: true},
		't': {State: Unreachable, Reason: "timeout"}, // s, before it counts as silence
	}
	// Rise is 2 and fall is 3. A dot is a result that changes nothing.
	for _, story := range []struct{ name, seen, reported string }{
		{"the first result counts at once", "s", "s"},
		{"fall", "unnn", "u..n"},
		{"rise", "nuu", "n.u"},
		{"slow runs between good ones move nothing", "ussussu", "u......"},
		{"good runs between bad ones move nothing", "nunun", "n...."},
		{"failures of any sort add up", "unrn", "u..n"},
		{"one timeout after two refusals is not silence", "urrsss", "u..t.s"},
		{"silence under changing errors", "ushs", "u..s"},
		{"a graceful shutdown, then power off", "unnnrrrsss", "u..n..r..s"},
		{"it comes back, not ready", "snn", "s.n"},
		{"the host is back and the server is not", "srrr", "s..r"},
		{"a reason that keeps changing is not news", "nmnmnm", "n....."},
		{"a new reason that stays is", "nmmm", "n..m"},
		{"credentials become necessary", "ukkk", "u..k"},
	} {
		verdict := threshold{rise: 2, fall: 3}
		var reported strings.Builder
		for _, letter := range story.seen {
			mark := '.'
			if verdict.add(results[letter]) {
				mark = '?'
				for name, result := range results {
					if result == verdict.current {
						mark = name
					}
				}
			}
			reported.WriteRune(mark)
		}
		if reported.String() != story.reported {
			t.Errorf("%s: %s reported %s, want %s", story.name, story.seen, &reported, story.reported)
		}
	}
}
