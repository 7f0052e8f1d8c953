package config

import "strings"

// The scanner of go-yaml v1.19.2 takes two characters for syntax where they are
// text. So they pass through it as Unicode noncharacters, one for one, which
// keeps every position.
//
//   - Inside { }, nearly any colon ends a key: the list in {backends: [host:80]}
//     would be read as [{host: 80}].
//   - `<<` is a merge key even at the end of a word, and a run of `<` takes
//     quadratic time.
const (
	maskedColon = "\ufdd0"
	maskedLess  = "\ufdd1"
)

func mask(text string) string {
	text = strings.NewReplacer(maskedColon, "\ufffd", maskedLess, "\ufffd").Replace(text)
	// isAt reports whether one of chars is at i, or i is outside the text.
	isAt := func(i int, chars string) bool {
		return i < 0 || i >= len(text) || strings.IndexByte(chars, text[i]) >= 0
	}
	mergeKeyAt := func(i int) bool {
		return i >= 0 && strings.HasPrefix(text[i:], "<<") && isAt(i-1, " \t\n{[,") && isAt(i+2, " :")
	}
	var b strings.Builder
	afterQuote := false // where a colon needs no space, as in JSON
	for i := range len(text) {
		c := text[i]
		switch {
		case c == ':' && !afterQuote && !isAt(i+1, " \t\n,[]{}"):
			b.WriteString(maskedColon)
		case c == '<' && !mergeKeyAt(i) && !mergeKeyAt(i-1):
			b.WriteString(maskedLess)
		default:
			b.WriteByte(c)
		}
		afterQuote = c == '"' || c == '\'' || c == ' ' && afterQuote
	}
	return b.String()
}

func unmask(text string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text, maskedColon, ":"), maskedLess, "<")
}
