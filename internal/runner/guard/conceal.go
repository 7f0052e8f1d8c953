package guard

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Conceal takes the values of variables from files out of what a program has said.
// It may have said a single line of one, or have quoted it.
func Conceal(text string, secrets map[string]string) string {
	if text == "" || len(secrets) == 0 {
		return text
	}
	var parts []string
	for _, secret := range secrets {
		for line := range strings.Lines(secret) {
			if line = strings.TrimSpace(line); line != "" {
				quoted := strconv.Quote(line)
				parts = append(parts, line, quoted[1:len(quoted)-1], url.QueryEscape(line))
			}
		}
	}
	slices.SortFunc(parts, func(a, b string) int { return cmp.Or(len(b)-len(a), cmp.Compare(a, b)) }) // one may begin with another
	var pairs []string
	for _, part := range parts {
		pairs = append(pairs, part, "***")
	}
	return strings.NewReplacer(pairs...).Replace(text)
}
