package web

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/web/access"
)

const (
	browserSession = 12 * time.Hour
	tokenSession   = 30 * 24 * time.Hour
	// csrfHeader carries what only the page that logged in knows.
	csrfHeader = "X-CSRF-Token"
)

// guarded is a handler for a user who has logged in.
type guarded func(http.ResponseWriter, *http.Request, access.Session)

func (d *dashboard) addSessions() {
	d.mux.HandleFunc(pattern(api.PostLogin), d.login)
	d.handle(pattern(api.PostLogout), config.ReadOnly, d.logout)
	d.handle(pattern(api.GetSession), config.ReadOnly, func(w http.ResponseWriter, _ *http.Request, s access.Session) {
		answer(w, http.StatusOK, api.Session{User: s.User, Role: s.Role, Expires: s.Expires})
	})
}

// handle adds a route that needs a login, with at least this role.
func (d *dashboard) handle(pattern string, role config.Role, serve guarded) {
	d.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		if session, err := d.identify(r); err != nil {
			turnAway(w, err)
		} else if role == config.Admin && session.Role != config.Admin {
			refuse(w, http.StatusForbidden, "%s may only look; this needs the role admin", session.User)
		} else {
			serve(w, r, session)
		}
	})
}

// identify takes a password, a token or a cookie, in that order.
func (d *dashboard) identify(r *http.Request) (access.Session, error) {
	if user, password, ok := r.BasicAuth(); ok {
		return d.gate.Check(time.Now(), ipOf(r.RemoteAddr), user, password)
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return d.gate.Verify(time.Now(), strings.TrimSpace(token), access.Token)
	}
	cookie, err := r.Cookie(d.cookie(r, "").Name)
	if err != nil {
		return access.Session{}, access.ErrNoLogin
	}
	session, err := d.gate.Verify(time.Now(), cookie.Value, access.Cookie)
	if err == nil && r.Method != http.MethodGet && r.Method != http.MethodHead && !d.gate.IsCSRF(session, r.Header.Get(csrfHeader)) {
		err = errNoCSRF
	}
	return session, err
}

var errNoCSRF = errors.New("the header " + csrfHeader + " is missing or wrong; log in again")

func turnAway(w http.ResponseWriter, err error) {
	status := http.StatusUnauthorized
	if wait, ok := errors.AsType[access.TooManyGuesses](err); ok {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(wait.For.Seconds()))))
		status = http.StatusTooManyRequests
	} else if errors.Is(err, errNoCSRF) {
		status = http.StatusForbidden
	} else {
		// Not Basic: a browser would ask for the password, and then send it unasked.
		w.Header().Set("WWW-Authenticate", `Bearer realm="drover"`)
	}
	refuse(w, status, "%v", err)
}

// cookie has the cluster in its name, since cookies do not tell ports apart.
func (d *dashboard) cookie(r *http.Request, value string) *http.Cookie {
	return &http.Cookie{
		Name: "drover-" + d.settings.Load().Cluster, Value: value, Path: "/", HttpOnly: true, SameSite: http.SameSiteStrictMode,
		Secure: r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https", MaxAge: int(browserSession.Seconds()),
	}
}

func (d *dashboard) login(w http.ResponseWriter, r *http.Request) {
	var request api.LoginRequest
	if json.NewDecoder(http.MaxBytesReader(w, r.Body, 8*config.MaxPasswordSize)).Decode(&request) != nil {
		refuse(w, http.StatusBadRequest, `expected JSON such as {"user": "alice", "password": "..."}`)
		return
	}
	now := time.Now()
	session, err := d.gate.Check(now, ipOf(r.RemoteAddr), request.User, request.Password)
	if err != nil {
		turnAway(w, err)
		return
	}
	result := api.Session{User: session.User, Role: session.Role}
	if request.Cookie {
		http.SetCookie(w, d.cookie(r, d.gate.Issue(&session, access.Cookie, now, browserSession)))
		result.CSRF = d.gate.CSRF(session)
	} else {
		result.Token = d.gate.Issue(&session, access.Token, now, tokenSession)
	}
	result.Expires = session.Expires
	answer(w, http.StatusOK, result)
}

// logout ends a session here at once, and on the other nodes through the store.
func (d *dashboard) logout(w http.ResponseWriter, r *http.Request, session access.Session) {
	gone := d.cookie(r, "")
	gone.MaxAge = -1
	http.SetCookie(w, gone)
	if session.ID == "" { // a password has no session
		answer(w, http.StatusOK, api.None{})
		return
	}
	d.gate.End(time.Now(), session)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), answerWithin)
	defer cancel()
	leave, err := d.keeper.looking.enter(ctx)
	if err == nil {
		defer leave()
		_, err = ask(ctx, d.keeper, postLogout, session)
	}
	if err != nil {
		refuse(w, http.StatusConflict, "the session has ended on this node, but the others accept it until it expires: %v", err)
		return
	}
	answer(w, http.StatusOK, api.None{})
}
