package access

import (
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"
	"pgregory.net/rapid"

	"drover/internal/config"
	"drover/internal/lab/property"
	"drover/internal/notice"
)

const password = "correct horse"

var (
	noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	home = netip.MustParseAddr("192.0.2.1")
)

func someRules() Rules {
	return Rules{Keys: [][]byte{[]byte("key")}, Users: []config.User{
		{Name: "alice", Role: config.Admin, Password: password}, {Name: "bob", Role: config.ReadOnly, Password: password},
	}}
}

func gateWith(rules Rules) *Gate {
	g := NewGate(func(notice.Kind, string, string) {})
	g.Configure(rules)
	return g
}

func stranger(i int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)})
}

func wantCheck(t *testing.T, g *Gate, now time.Time, from netip.Addr, name, password string, want error) {
	t.Helper()
	if _, err := g.Check(now, from, name, password); !errors.Is(err, want) {
		t.Fatalf("%s from %s with %q: %v; want %v", name, from, password, err, want)
	}
}

func TestAClientGetsFiveGuessesAndThenOneAtATime(t *testing.T) {
	g := gateWith(someRules())
	for i := range 5 {
		wantCheck(t, g, noon, home, "bob", password, nil) // his own account buys him nothing
		wantCheck(t, g, noon, home, "alice", fmt.Sprint(i), ErrWrongPassword)
	}
	wantCheck(t, g, noon, home, "alice", password, TooManyGuesses{15 * time.Second})
	wantCheck(t, g, noon, stranger(1), "alice", password, nil)
	later := noon.Add(15 * time.Second)
	wantCheck(t, g, later, home, "alice", "", ErrWrongPassword)
	wantCheck(t, g, later, home, "alice", "", TooManyGuesses{15 * time.Second})
	wantCheck(t, g, later.Add(15*time.Second), home, "alice", password, nil)
}

func TestGuessesAtOnceFromOneSubnetCountOneByOne(t *testing.T) {
	events := 0
	g := NewGate(func(notice.Kind, string, string) { events++ })
	g.Configure(someRules())
	var guessing sync.WaitGroup
	for i := range 50 {
		guessing.Go(func() { _, _ = g.Check(noon, netip.MustParseAddr(fmt.Sprint("2001:db8::", i)), "alice", "guess") })
	}
	guessing.Wait()
	if got := g.Counts(); got != (Counts{Wrong: 5, Limited: 45}) || events != 1 {
		t.Errorf("got %+v and %d events", got, events)
	}
}

func TestManyClientsCannotGuessFreelyNorLockAUserOut(t *testing.T) {
	for _, name := range []string{"alice", "nobody"} { // the limit does not tell who exists
		g := gateWith(someRules())
		wantCheck(t, g, noon, home, "alice", password, nil)
		for i := range 20 {
			wantCheck(t, g, noon, stranger(i), name, "guess", ErrWrongPassword)
		}
		wantCheck(t, g, noon, stranger(20), name, password, TooManyGuesses{15 * time.Second})
		wantCheck(t, g, noon, home, "alice", password, nil)
	}
}

func TestTheTableOfClientsIsBounded(t *testing.T) {
	g := gateWith(someRules())
	wantCheck(t, g, noon, home, "alice", password, nil)
	for i := range maxClients + 100 {
		_, _ = g.Check(noon, stranger(i), fmt.Sprint("name", i), "guess")
	}
	if size := len(g.guesses.byClient); size > maxClients+1 {
		t.Errorf("it has %d entries", size)
	}
	wantCheck(t, g, noon, home, "alice", password, nil)
	wantCheck(t, g, noon.Add(time.Hour), stranger(1<<20), "bob", password, nil)
}

func TestHashedPassword(t *testing.T) {
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	if err != nil {
		t.Fatal(err)
	}
	g := gateWith(Rules{Users: []config.User{{Name: "alice", Password: string(hash), Hashed: true}}})
	wantCheck(t, g, noon, home, "alice", password, nil)
	wantCheck(t, g, noon, home, "alice", password, nil)
	wantCheck(t, g, noon, home, "alice", string(hash), ErrWrongPassword)
	wantCheck(t, g, noon, home, "alice", "", ErrWrongPassword)
	wantCheck(t, g, noon, home, "", password, ErrWrongPassword)
}

func TestWhatEndsASession(t *testing.T) {
	session := Session{User: "alice"}
	token := gateWith(someRules()).Issue(&session, Token, noon, time.Hour)
	for what, c := range map[string]struct {
		change func(*Rules)
		role   config.Role // empty: refused
	}{
		"another node":    {func(*Rules) {}, config.Admin},
		"a new role":      {func(r *Rules) { r.Users[0].Role = config.ReadOnly }, config.ReadOnly},
		"a rotation":      {func(r *Rules) { r.Keys = [][]byte{[]byte("new"), r.Keys[0]} }, config.Admin},
		"another cluster": {func(r *Rules) { r.Keys = [][]byte{[]byte("new")} }, ""},
		"a new password":  {func(r *Rules) { r.Users[0].Password = "new" }, ""},
		"no such user":    {func(r *Rules) { r.Users = r.Users[1:] }, ""},
		"a logout":        {func(r *Rules) { r.Logouts = map[string]Logouts{"alice": Logouts{}.With(noon, session)} }, ""},
	} {
		rules := someRules()
		c.change(&rules)
		if got, err := gateWith(rules).Verify(noon, token, Token); got.Role != c.role || (err == nil) != (c.role != "") {
			t.Errorf("%s: role %q and error %v; want %q", what, got.Role, err, c.role)
		}
	}
	g := gateWith(someRules())
	if _, err := g.Verify(noon.Add(time.Hour), token, Token); err == nil {
		t.Error("it outlives its time")
	}
	if _, err := g.Verify(noon, token, Cookie); err == nil {
		t.Error("a token passes for a cookie")
	}
}

func TestNoChangedTokenIsAccepted(t *testing.T) {
	g := gateWith(someRules())
	token := g.Issue(&Session{User: "bob"}, Token, noon, time.Hour)
	property.Check(t, func(t *rapid.T) {
		from := rapid.IntRange(0, len(token)).Draw(t, "from")
		changed := token[:from] + rapid.StringN(0, 3, -1).Draw(t, "with") + token[rapid.IntRange(from, len(token)).Draw(t, "to"):]
		if _, err := g.Verify(noon, changed, Token); (err == nil) != (changed == token) {
			t.Fatalf("%q: %v", changed, err)
		}
	})
}

func TestLogoutsAreBoundedAndNoneIsForgotten(t *testing.T) {
	g := gateWith(someRules())
	var tokens []string
	for i := range 3 * maxLogouts {
		session := Session{User: "bob"}
		tokens = append(tokens, g.Issue(&session, Token, noon.Add(time.Duration(i*37%96)*time.Second), time.Hour))
		g.End(noon, session)
	}
	for i, token := range tokens {
		if _, err := g.Verify(noon, token, Token); err == nil {
			t.Errorf("session %d lives on", i)
		}
	}
	later := noon.Add(10 * time.Minute)
	if _, err := g.Verify(later, g.Issue(&Session{User: "bob"}, Token, later, time.Hour), Token); err != nil || len(g.ended["bob"].Sessions) > maxLogouts {
		t.Errorf("a new session: %v, with %d remembered", err, len(g.ended["bob"].Sessions))
	}
}
