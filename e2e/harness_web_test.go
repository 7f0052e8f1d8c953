package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"drover/internal/lab/labtest"
)

const (
	alicesPassword = "correct horse battery"
	bobsPassword   = "only here to look"

	// alice is an admin, and bob may only look.
	bothUsers = `{alice: {role: admin, password_file: "$USERS/alice"}, bob: {password_file: "$USERS/bob"}}`
)

// withUsers writes the password files, and puts their folder for $USERS.
func withUsers(t *testing.T, config string) string {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "alice"), []byte(alicesPassword+"\r\n"), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "bob"), []byte(bobsPassword), 0o600))
	return strings.ReplaceAll(config, "$USERS", dir)
}

// fetch gets a URL from the client host. It follows no redirect, and returns the
// status 0 and the error if there is no answer.
func (h *herd) fetch(url string) (status int, body string) {
	client := &http.Client{
		Timeout: labtest.Patience, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{DialContext: h.client.Dial, DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}},
	}
	response, err := client.Get(url)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // what is cut short lacks the words that a test wants
	return response.StatusCode, string(text)
}

// awaitPage waits until a URL answers with this status and these words.
func (h *herd) awaitPage(url string, want int, words ...string) (body string) {
	h.t.Helper()
	var status int
	for ctx := patiently(h.t); ctx.Err() == nil; time.Sleep(150 * time.Millisecond) {
		status, body = h.fetch(url)
		if status == want && hasAll(body, words) {
			return body
		}
	}
	h.t.Fatalf("%s answers %d; want %d and %q:\n%s", url, status, want, words, body)
	return ""
}

func hasAll(text string, words []string) bool {
	for _, word := range words {
		if !strings.Contains(text, word) {
			return false
		}
	}
	return true
}

func urlOf(scheme string, ip netip.Addr, port int) string {
	return scheme + "://" + net.JoinHostPort(ip.String(), fmt.Sprint(port))
}

// A laptop runs the command line on the client host, with no secret and no node.
type laptop struct {
	*herd
	home, server string
}

func (h *herd) laptop(server string) laptop { return laptop{h, h.t.TempDir(), server} }

func (l laptop) try(stdin string, args ...string) (string, error) {
	cmd := exec.CommandContext(patiently(l.t), binary(), args...)
	cmd.Env, cmd.Stdin = []string{"HOME=" + l.home, "DROVER_SERVER=" + l.server}, strings.NewReader(stdin)
	return l.client.Host.Run(cmd)
}

func (l laptop) cli(args ...string) string {
	l.t.Helper()
	out, err := l.try("", args...)
	must(l.t, err)
	return out
}

// refused runs a command that must fail, with these words.
func (l laptop) refused(stdin, words string, args ...string) {
	l.t.Helper()
	if _, err := l.try(stdin, args...); err == nil || !strings.Contains(err.Error(), words) {
		l.t.Fatalf("drover %v: %v; want a failure with %q", args, err, words)
	}
}

func (n *node) webProcess() int {
	n.t.Helper()
	var pids []int
	labtest.Eventually(n.t, "one web process on "+n.Name, func() bool {
		pids, _ = n.drover.Keeper.Children("web-process")
		return len(pids) == 1
	})
	return pids[0]
}
