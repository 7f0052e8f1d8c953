package lineage

import "testing"

func TestAnOriginCoversOnlyWhatWasCarriedOverOrSaved(t *testing.T) {
	copyAt := func(token string, revision int64, content string, epochs ...Epoch) Copy {
		return Copy{History{token, append([]Epoch{{}}, epochs...), revision}, content}
	}
	restored := Origin{}.Replace("snapshot", copyAt("first", 10, "given up", Epoch{"a", 2}))
	settled := restored.Settle(copyAt("second", 20, "went on"), []string{"damaged"}, nil)
	for name, c := range map[string]struct {
		instance string
		data     Copy
		covers   bool
	}{
		"it lagged two generations ago":     {"", copyAt("first", 7, "older", Epoch{"a", 2}), true},
		"only a leader's mark is new":       {"", copyAt("first", 11, "given up", Epoch{"a", 2}, Epoch{"b", 11}), true},
		"it restored the same snapshot":     {"", copyAt("rival", 99, "snapshot"), true},
		"it came to the same data":          {"", copyAt("rival", 99, "went on"), true},
		"it wrote on after the restore":     {"", copyAt("first", 11, "newer", Epoch{"a", 2}), false},
		"it had another leader":             {"", copyAt("first", 9, "other", Epoch{"a", 2}, Epoch{"b", 8}), false},
		"it restored what the winner undid": {"", copyAt("rival", 5, "given up"), false},
		"it was outvoted":                   {"damaged", copyAt("second", 20, "went on"), false},
	} {
		if got := settled.Covers(c.instance, c.data); got != c.covers {
			t.Errorf("%s: covered is %t", name, got)
		}
	}
}
