package config

import (
	"bytes"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/crypto/bcrypt"
)

const (
	// MaxPasswordSize bounds a password, in bytes.
	MaxPasswordSize = 1024
	shortPassword   = 10 // characters
	// maxBcryptCost keeps a login to about a second.
	maxBcryptCost = 14
	bcryptSize    = 60
)

func (d *decoder) web(top *fields) {
	d.cfg.Web = Web{
		Dashboard: top.get("dashboard").optional().dashboard(),
		Metrics:   top.get("metrics").optional().metrics(),
		Webhook:   top.get("webhook").optional().webhook(),
	}
}

// servesWeb reports whether l is a listener of the web process, which a balancer
// may well have as a backend.
func (d *decoder) servesWeb(l Listen) bool { return slices.Contains(d.cfg.Web.Listens(), l) }

func (v value) dashboard() *Dashboard {
	if !v.given() {
		return nil
	}
	f := v.fields("a map with listen and users")
	board := &Dashboard{Listen: f.require("listen").listens(TCP)}
	usersAt := f.require("users")
	for _, e := range usersAt.entries("a map such as {alice: {role: admin, password_file: alice.password}}") {
		board.Users = append(board.Users, e.dashboardUser())
	}
	if usersAt.is(mapNode) && len(board.Users) == 0 {
		usersAt.errorf("is empty; the dashboard always needs a login")
	}
	if tlsAt := f.get("tls"); tlsAt.is(mapNode) {
		board.KeyPair = tlsAt.listedKeyPair()
	} else if board.Plain = !tlsAt.boolean(true); board.Plain &&
		slices.ContainsFunc(board.Listen, func(l Listen) bool { return !l.Addr.Addr().IsLoopback() }) {
		tlsAt.warnf("passwords will cross the network unencrypted; remove this key, or listen on 127.0.0.1 only")
	}
	f.done()
	return board
}

func (v value) dashboardUser() User {
	f := v.fields("a map such as {role: admin, password_file: alice.password}")
	u := User{Name: v.keyName(), Role: choice(f.get("role"), ReadOnly, Admin)}
	fileAt, hashAt := f.require("password_file"), f.get("password_hash")
	u.Password, u.Hashed = fileAt.password()
	if hash, ok := hashAt.scalar("a bcrypt hash"); ok {
		f.required, u.Password, u.Hashed = nil, hash, true
		if cost, err := bcrypt.Cost([]byte(hash)); err != nil || len(hash) != bcryptSize || cost > maxBcryptCost {
			hashAt.errorf("is not a bcrypt hash with a cost of at most %d", maxBcryptCost)
		} else if fileAt.given() {
			hashAt.errorf("cannot stand beside password_file; keep one")
		}
	}
	f.done()
	return u
}

var (
	// A line of htpasswd has a user's name in front.
	bcryptLine = regexp.MustCompile(`^(?:[^:\s]*:)?(\$2[abxy]?\$.*)$`)
	otherHash  = regexp.MustCompile(`^(?:[^:\s]*:)?(?:\$(?:apr1|1|5|6|y|argon2\w*|scrypt|pbkdf2[\w-]*)\$|\{S?SHA\})`)
)

// TrimmedText returns a file's text without the space around it, however an editor saved it.
func TrimmedText(data []byte) string { return string(bytes.TrimSpace(asUTF8(data))) }

// password reads a file with a password, or with its bcrypt hash.
func (v value) password() (password string, hashed bool) {
	file := v.file()
	if file == nil {
		return "", false
	}
	password = TrimmedText(file.Data)
	switch {
	case password == "":
		v.errorf("%s is empty; there is no default password, so write one into it", file.Path)
	case strings.ContainsFunc(password, unicode.IsControl) || !utf8.ValidString(password):
		v.errorf("%s is not a password, which is one line of UTF-8 text", file.Path)
	case len(password) > MaxPasswordSize:
		v.errorf("%s is longer than a password may be, %d bytes", file.Path, MaxPasswordSize)
	case otherHash.MatchString(password):
		v.errorf("%s has a kind of hash that drover does not check; use bcrypt, as from `htpasswd -nB -C 10 NAME`", file.Path)
	case bcryptLine.MatchString(password):
		hash := bcryptLine.FindStringSubmatch(password)[1]
		if cost, err := bcrypt.Cost([]byte(hash)); err != nil || len(hash) != bcryptSize {
			v.errorf("%s has a bcrypt hash that is damaged or cut short", file.Path)
		} else if cost > maxBcryptCost {
			v.errorf("%s has a bcrypt hash of cost %d, too slow for a login; the most is %d", file.Path, cost, maxBcryptCost)
		}
		return hash, true
	case utf8.RuneCountInString(password) < shortPassword:
		v.warnf("%s has a password of fewer than %d characters, which is easy to guess", file.Path, shortPassword)
	}
	return password, false
}

func (v value) metrics() *Metrics {
	if !v.given() {
		return nil
	}
	f := v.fields(`a map such as {listen: ":9640"}`)
	m := &Metrics{Listen: f.require("listen").listens(TCP), Allow: f.get("allow").addressSet()}
	f.done()
	return m
}

func (v value) webhook() *Webhook {
	if !v.given() {
		return nil
	}
	if v.is(scalarNode) {
		return &Webhook{URL: v.webhookURL()}
	}
	f := v.fields("a URL, or a map with url")
	hook := &Webhook{URL: f.require("url").webhookURL(), CA: f.get("ca").certificates()}
	if file := f.get("token_file").token(); file != nil {
		hook.Token = string(bytes.TrimSpace(file.Data))
	}
	for _, item := range f.get("events").atLeastOne("kind of event") {
		const want = `a kind of event, or a glob such as "address-*"`
		glob, ok := item.scalar(want)
		if _, err := path.Match(glob, ""); ok && err != nil {
			item.mismatch(want)
		}
		hook.Events = append(hook.Events, strings.ToLower(glob))
	}
	f.done()
	return hook
}

// webhookURL never quotes the URL, which often is a credential.
func (v value) webhookURL() string {
	const want = "a URL that starts with https:// or http://"
	text, ok := v.scalar(want)
	if u, err := url.Parse(text); ok && (err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https") {
		v.errorf("expected %s", want)
	}
	return text
}
