package address

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// setting is one of an interface's IPv4 switches that drover turns on for a while.
type setting struct {
	name string
	bit  int // in the interface's tag
}

var (
	acceptLocal        = setting{"accept_local", 1}
	promoteSecondaries = setting{"promote_secondaries", 2}
)

// The kernel keeps a number for each interface, `tag`, to which it gives no meaning. While
// a setting is raised, that holds this base and the setting's bit. The note so lasts
// exactly as long as the setting, and needs no disk.
const (
	tagBase = 7640 << 8
	tagBits = 3
)

const ipv4Settings = "/proc/sys/net/ipv4/conf"

// readNumber returns 0 for a file that cannot be read.
func readNumber(path ...string) int {
	text, _ := os.ReadFile(filepath.Join(path...))
	number, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return number
}

func writeSetting(link, name string, value int) error {
	return os.WriteFile(filepath.Join(ipv4Settings, link, name), []byte(strconv.Itoa(value)), 0)
}

// raised lists the bits of the settings that drover has raised. It reports false if
// somebody else uses the tag.
func raised(link string) (bits int, ours bool) {
	tag := readNumber(ipv4Settings, link, "tag")
	return tag & tagBits, tag == 0 || tag&^tagBits == tagBase
}

// note reports nothing: without the note, only a kill would leave the setting on.
func (s setting) note(link string, on bool) {
	bits, ours := raised(link)
	if !ours {
		return
	}
	tag := tagBase | bits&^s.bit
	if on {
		tag |= s.bit
	} else if tag == tagBase {
		tag = 0
	}
	_ = writeSetting(link, "tag", tag)
}

// raise turns the setting on and returns what puts it back.
func (s setting) raise(link string) (restore func(), err error) {
	if readNumber(ipv4Settings, link, s.name) != 0 {
		return func() {}, nil
	}
	s.note(link, true)
	return func() { s.lower(link) }, writeSetting(link, s.name, 1)
}

func (s setting) lower(link string) {
	_ = writeSetting(link, s.name, 0) // fails only where raising did, or the interface is gone
	s.note(link, false)
}

// restoreSettings puts back what a killed drover left raised.
func restoreSettings(links []*hostInterface) {
	for _, l := range links {
		bits, ours := raised(l.name)
		for _, s := range []setting{acceptLocal, promoteSecondaries} {
			if ours && bits&s.bit != 0 {
				s.lower(l.name)
			}
		}
	}
}
