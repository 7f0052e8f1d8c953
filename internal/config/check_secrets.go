package config

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// credentialName matches the end of a header's, parameter's or field's name.
const credentialName = `(authorization|cookie|passw(or)?d|passcode|secret|token|credentials?|signature|(api|access|auth)[-_]?key|(\b|_)(pass|pwd|auth|jwt))`

var (
	credentialParameter = regexp.MustCompile(`(?i)` + credentialName + `$`)

	// login matches the ways in which common protocols send a credential.
	login = regexp.MustCompile(strings.Join([]string{
		`(?im:^\s*(auth|authenticate|authinfo|apop|pass|password)(\s|$))`, // Redis, SMTP, POP3, FTP, NNTP, IRC
		`(?im:^hello \d auth\b)`,               // Redis
		`(?im:^\S+ (login|authenticate) )`,     // IMAP
		`(?i:` + credentialName + `"?\s*[:=])`, // HTTP, SIP, STOMP, NATS
		`://[^/\s:@]*:[^/\s@]+@`,               // a URL
		`^p\x00\x00`,                           // PostgreSQL's PasswordMessage
		`(?s:^0.{1,5}\x02\x01.\x60.{1,5}\x02\x01[\x02\x03]\x04[^\x00])`, // an LDAP bind that has a name
		`(?s:\x00\x04MQTT[\x04\x05][^\x00-\x3f])`,                       // a CONNECT with a user or password
	}, "|"))

	// startTLS is FTP's AUTH, which is no login.
	startTLS = regexp.MustCompile(`(?i)^auth (tls|ssl)\s*$`)
)

// Guarded returns the check as it may be sent. Only a CA verifies a server: any
// user of a node can take a free port on loopback. So a check without one loses
// its token, the credentials in its query, and its steps from the first login on.
// withheld names one of the things that it has lost, if any.
func (c Check) Guarded() (guarded Check, withheld string) {
	if c.CA != nil {
		return c, ""
	}
	if i := slices.IndexFunc(c.Steps, Step.logsIn); i >= 0 {
		c.Steps, withheld = c.Steps[:i], "the login in its steps"
	}
	for _, target := range []*string{&c.Path, &c.OtherRole} {
		path, query, ok := strings.Cut(*target, "?")
		parameters := strings.Split(query, "&")
		if ok && slices.ContainsFunc(parameters, holdsCredential) {
			*target = path + "?" + strings.Join(slices.DeleteFunc(parameters, holdsCredential), "&")
			withheld = "the credential in its query"
		}
	}
	if c.Token != nil {
		c.Token, withheld = nil, "its token"
	}
	return c, withheld
}

func (s Step) logsIn() bool { return login.MatchString(s.Send) && !startTLS.MatchString(s.Send) }

func holdsCredential(parameter string) bool {
	if plain, err := url.QueryUnescape(parameter); err == nil {
		parameter = plain
	}
	name, _, _ := strings.Cut(parameter, "=")
	return credentialParameter.MatchString(name) || login.MatchString(parameter)
}

// guard refuses a finished check, which v gave, if it has something to withhold.
func (c *checkFields) guard(v value) {
	_, withheld := c.Guarded()
	if withheld == "" {
		return
	}
	remedy := "give it the server's authority as `ca`"
	switch c.Kind {
	case CheckHTTP:
		remedy = "check by `https` with a `ca`"
	case CheckTCP:
		remedy = "check by `tls` with a `ca`"
	case CheckUDP:
		remedy = "check by `command`"
	}
	v.unworkablef("the check cannot send %s to a server that it has not verified; %s, or ask what needs no login", withheld, remedy)
}
