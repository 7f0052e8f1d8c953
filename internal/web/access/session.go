package access

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"drover/internal/config"
)

// Session is a user who has logged in. It is signed, not stored, so it works on
// every node and needs no quorum. The signature covers the password too: a new
// password ends all of a user's sessions.
type Session struct {
	User    string      `json:"user"`
	Role    config.Role `json:"-"` // always as the config has it now
	ID      string      `json:"id"`
	Issued  time.Time   `json:"issued"`
	Expires time.Time   `json:"expires"`
}

// Carrier is how a session travels. One is not accepted as the other, so that a
// cookie is never spared the CSRF check.
type Carrier string

// The carriers.
const (
	Cookie Carrier = "cookie"
	Token  Carrier = "token"
)

func sign(key []byte, parts ...string) string {
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%q", parts)
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

func (r *Rules) sign(parts ...string) string {
	if len(r.Keys) == 0 { // the dashboard has just been turned off
		return ""
	}
	return sign(r.Keys[0], parts...)
}

func (r *Rules) signed(signature string, parts ...string) bool {
	return slices.ContainsFunc(r.Keys, func(key []byte) bool { return hmac.Equal([]byte(signature), []byte(sign(key, parts...))) })
}

// Issue completes a session that Check has returned, and writes it for its carrier.
func (g *Gate) Issue(s *Session, carrier Carrier, now time.Time, valid time.Duration) string {
	s.ID, s.Issued, s.Expires = rand.Text(), now.UTC(), now.Add(valid).UTC().Truncate(time.Second)
	rules := g.rules.Load()
	user, _ := rules.user(s.User)
	data, _ := json.Marshal(s) // it has only strings and times
	body := base64.RawURLEncoding.EncodeToString(data)
	return body + "." + rules.sign(string(carrier), body, user.Password)
}

// Verify reads what Issue wrote, on this node or another.
func (g *Gate) Verify(now time.Time, text string, carrier Carrier) (s Session, err error) {
	body, signature, _ := strings.Cut(text, ".")
	data, err := base64.RawURLEncoding.DecodeString(body)
	if err != nil || json.Unmarshal(data, &s) != nil {
		return Session{}, ErrNoLogin
	}
	rules := g.rules.Load()
	user, known := rules.user(s.User)
	g.ending.Lock()
	ended := g.ended[s.User].ends(s) || rules.Logouts[s.User].ends(s)
	g.ending.Unlock()
	if !rules.signed(signature, string(carrier), body, user.Password) || !known || ended || !now.Before(s.Expires) {
		return Session{}, ErrNoLogin
	}
	s.Role = user.Role
	return s, nil
}

// CSRF returns the token that must come with a session's cookie.
func (g *Gate) CSRF(s Session) string { return g.rules.Load().sign("csrf", s.ID) }

// IsCSRF reports whether token is that of the session.
func (g *Gate) IsCSRF(s Session, token string) bool {
	return g.rules.Load().signed(token, "csrf", s.ID)
}

// End refuses a session from now on, on this node.
func (g *Gate) End(now time.Time, s Session) {
	g.ending.Lock()
	defer g.ending.Unlock()
	g.ended[s.User] = g.ended[s.User].With(now, s)
}

// maxLogouts bounds a user's record.
const maxLogouts = 32

// Logouts are the sessions of one user that were ended before their time.
type Logouts struct {
	Sessions []Session `json:"sessions,omitempty"`
	// Until ends all that were issued up to then, for which the list has no room.
	Until time.Time `json:"until,omitzero"`
}

func (l Logouts) ends(s Session) bool {
	return !s.Issued.After(l.Until) || slices.ContainsFunc(l.Sessions, func(ended Session) bool { return ended.ID == s.ID })
}

// With returns the logouts and one more, without those that have expired.
func (l Logouts) With(now time.Time, s Session) Logouts {
	l.Sessions = slices.DeleteFunc(append(slices.Clone(l.Sessions), s), func(s Session) bool { return !now.Before(s.Expires) })
	slices.SortFunc(l.Sessions, func(a, b Session) int { return a.Issued.Compare(b.Issued) })
	if len(l.Sessions) > maxLogouts {
		if oldest := l.Sessions[0].Issued; oldest.After(l.Until) {
			l.Until = oldest
		}
		l.Sessions = l.Sessions[1:]
	}
	return l
}
