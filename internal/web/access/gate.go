// Package access decides who may use the dashboard: passwords, the limit on
// guesses, and sessions that every node of the cluster accepts. It reads no clock.
package access

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/bcrypt"

	"drover/internal/config"
	"drover/internal/notice"
)

// The reasons to turn a client away, besides TooManyGuesses.
var (
	ErrNoLogin       = errors.New("this needs a login")
	ErrWrongPassword = errors.New("wrong user or password")
)

// Rules say who may enter.
type Rules struct {
	Users   []config.User
	Keys    [][]byte           // all verify a session, and the first signs
	Logouts map[string]Logouts // by user
}

func (r *Rules) user(name string) (config.User, bool) {
	if i := slices.IndexFunc(r.Users, func(u config.User) bool { return u.Name == name }); i >= 0 {
		return r.Users[i], true
	}
	return config.User{}, false
}

// Counts are the outcomes of checking passwords.
type Counts struct{ Accepted, Wrong, Limited uint64 }

// Gate is safe for concurrent use.
type Gate struct {
	event notice.Recorder
	rules atomic.Pointer[Rules]

	accepted, wrong, limited atomic.Uint64

	// checking is held across a check, so that guesses sent at once count one by one.
	checking sync.Mutex
	guesses  guesses
	proven   map[string][sha256.Size]byte // by user: spares a known password the slow hash
	alarmed  time.Time

	ending sync.Mutex
	ended  map[string]Logouts // on this node, whatever the store has heard
}

// NewGate returns a gate that lets nobody in yet. event must not block.
func NewGate(event notice.Recorder) *Gate {
	g := &Gate{event: event, guesses: newGuesses(), proven: map[string][sha256.Size]byte{}, ended: map[string]Logouts{}}
	g.Configure(Rules{})
	return g
}

// Configure replaces the rules. The guesses made so far still count.
func (g *Gate) Configure(rules Rules) { g.rules.Store(&rules) }

// Counts returns the counters.
func (g *Gate) Counts() Counts { return Counts{g.accepted.Load(), g.wrong.Load(), g.limited.Load()} }

// Check tries a password. While a limit holds, it tells nothing about it.
func (g *Gate) Check(now time.Time, from netip.Addr, name, password string) (Session, error) {
	g.checking.Lock()
	defer g.checking.Unlock()
	client := Client(from)
	if wait := g.guesses.wait(now, client, name); wait > 0 {
		g.limited.Add(1)
		if now.Sub(g.alarmed) > 10*time.Minute { // or guessing would push other events out
			g.alarmed = now
			g.event(notice.LoginLimited, "", fmt.Sprintf("too many wrong passwords; %s has to wait", from))
		}
		return Session{}, TooManyGuesses{wait}
	}
	rules := g.rules.Load()
	user, known := rules.user(name)
	if password = strings.TrimSpace(password); known && g.matches(user, password) {
		g.accepted.Add(1)
		g.guesses.passed(client, name)
		return Session{User: user.Name, Role: user.Role}, nil
	}
	// A wrong name takes about as long as a wrong password.
	if i := slices.IndexFunc(rules.Users, func(u config.User) bool { return u.Hashed }); i >= 0 && !user.Hashed {
		_ = bcrypt.CompareHashAndPassword([]byte(rules.Users[i].Password), []byte(password))
	}
	g.wrong.Add(1)
	g.guesses.failed(now, client, name)
	return Session{}, ErrWrongPassword
}

func (g *Gate) matches(user config.User, password string) bool {
	equal := func(a, b [sha256.Size]byte) bool { return subtle.ConstantTimeCompare(a[:], b[:]) == 1 }
	if !user.Hashed {
		return equal(sha256.Sum256([]byte(password)), sha256.Sum256([]byte(user.Password)))
	}
	proof := sha256.Sum256([]byte(user.Password + password))
	if !equal(proof, g.proven[user.Name]) && bcrypt.CompareHashAndPassword([]byte(user.Password), []byte(password)) != nil {
		return false
	}
	g.proven[user.Name] = proof
	return true
}
