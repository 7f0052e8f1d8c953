package binfmt

import "testing"

func TestHandlersMatchByMagicOrExtension(t *testing.T) {
	const magic = "enabled\ninterpreter /usr/bin/emulator\nflags: F\noffset 1\nmagic 454c00\nmask ffdfff\n"
	for _, c := range []struct {
		handler, name, head string
		want                bool
	}{
		{magic, "a", "\x7fEL", true}, // the kernel pads a short file with zeros
		{magic, "a", "\x7fEl\x00", true},
		{magic, "a", "\x7fELF", false},
		{"dis" + magic[2:], "a", "\x7fEL", false},
		{"enabled\ninterpreter /usr/bin/java\nflags: \nextension .jar\n", "a.jar", "PK", true},
		{"enabled\n", "a", "", false}, // the file named status
	} {
		if got := handles(c.handler, c.name, []byte(c.head)); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
