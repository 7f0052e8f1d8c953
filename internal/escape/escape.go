// Package escape keeps text from users and other machines from being more than text.
package escape

import (
	"strconv"
	"strings"
	"unicode"
)

// Quote shows a user's text in a message, cut to a readable length.
func Quote(s string) string {
	const room = 80
	if len(s) > room {
		return strconv.Quote(strings.ToValidUTF8(s[:room], "")) + "..."
	}
	return strconv.Quote(s)
}

// Printable escapes whatever could break a line or steer a terminal.
func Printable(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
