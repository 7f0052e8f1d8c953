package config

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/crypto/bcrypt"
)

const oneUser = `dashboard: {listen: ":9090", users: {alice: {password_file: pw}}}`

func parseWithPassword(text, file string) (*Config, error) {
	return Parse(Bundle{Main: []byte(head + text), Files: map[string][]byte{"pw": []byte(file)}}, "/etc/drover")
}

func TestWebIsOffUnlessConfigured(t *testing.T) {
	for _, text := range []string{"", "dashboard:\nmetrics:\nwebhook:\n"} {
		if web := mustParse(t, head+text).Web; web != (Web{}) {
			t.Errorf("%q gives %+v", text, web)
		}
	}
}

func TestPasswordFilesAsPeopleSaveThem(t *testing.T) {
	const password = "pässword: with $ and spaces"
	hashed, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	must(t, err)
	hash := strings.Replace(string(hashed), "$2a$", "$2y$", 1) // as htpasswd writes it
	for file, want := range map[string]string{
		password: password, password + "\n": password, bom + password + "\r\n": password, "\t" + password + " \n\n": password,
		"\xff\xfe" + strings.Join(strings.Split("windows-notepad\r\n", ""), "\x00") + "\x00": "windows-notepad",
		hash + "\n": hash, "alice:" + hash + "\n\n": hash,
	} {
		cfg, err := parseWithPassword(oneUser, file)
		must(t, err)
		if d := diff([]User{{"alice", ReadOnly, want, want == hash}}, cfg.Web.Dashboard.Users); d != "" || len(cfg.Warnings) > 0 {
			t.Errorf("%q: %v\n%s", file, cfg.Warnings, d)
		}
	}
}

func TestRefusedWebSettings(t *testing.T) {
	const good, salted = "a good password", "$N9qo8uLOickgx2ZMRZoMyeIjZAgcfl7p92ldGxad68LJZdL17lhWy"
	for _, c := range []struct{ text, file, want string }{
		{oneUser, " \n", "there is no default password"},
		{oneUser, "two\nlines of text", "one line"},
		{oneUser, "caf\xe9 in Latin-1", "UTF-8"},
		{oneUser, strings.Repeat("x", MaxPasswordSize+1), "longer than"},
		{oneUser, "alice:$apr1$salt$hash", "use bcrypt"},
		{oneUser, "$2y$10$short", "damaged"},
		{oneUser, "$2y$31" + salted, "too slow"},
		{`dashboard: {listen: ":9090"}`, good, `"users" is missing`},
		{`dashboard: {listen: ":9090", users: {}}`, good, "always needs a login"},
		{`dashboard: {listen: ":9090", users: {alice: {role: admin}}}`, good, `"password_file" is missing`},
		{`dashboard: {listen: ":9090", users: {alice: {password_file: secret}}}`, good, "the cluster's secret"},
		{`dashboard: {listen: ":9090", users: {alice: {role: amdin, password_file: pw}}}`, good, `did you mean "admin"`},
		{oneUser + "\nmetrics: {listen: \"127.0.0.1:9090\"}", good, "clashes with dashboard.listen"},
		{"webhook: ftp://hooks.example/x", good, "starts with https://"},
		{`webhook: {url: "https://hooks.example", events: ["[a"]}`, good, "a glob"},
	} {
		_, err := parseWithPassword(c.text, c.file)
		errs, _ := errors.AsType[Errors](err)
		expectOne(t, c.text, errs, c.want)
	}
}

func TestWebWarnings(t *testing.T) {
	cfg, err := parseWithPassword(oneUser, "hunter2")
	must(t, err)
	expectOne(t, oneUser, cfg.Warnings, "easy to guess")
	plain := strings.Replace(oneUser, "users:", "tls: false, users:", 1)
	cfg, err = parseWithPassword(plain, "a good password")
	must(t, err)
	expectOne(t, plain, cfg.Warnings, "unencrypted")
}

func TestABalancerMayStandBeforeTheDashboard(t *testing.T) {
	cfg, err := parseWithPassword(`
dashboard: {listen: "127.0.0.1:9090", tls: false, users: {alice: {password_file: pw}}}
balancers: {board: {listen: ":443", backends: ["127.0.0.1:9090"]}}`, "a good password")
	must(t, err)
	if len(cfg.Warnings) > 0 || len(cfg.Listens()) != 1 || len(cfg.Web.Listens()) != 1 {
		t.Errorf("warnings %v; listeners %v and %v", cfg.Warnings, cfg.Listens(), cfg.Web.Listens())
	}
}
