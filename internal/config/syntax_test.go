package config

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(bom + text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := mustParse(t, everything)
	swap := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(everything) }
	for name, text := range map[string]string{
		"CRLF":              swap("\n", "\r\n"),
		"CR":                swap("\n", "\r"),
		"BOM":               bom + everything,
		"UTF-16LE":          inUTF16(swap("\n", "\r\n"), binary.LittleEndian),
		"UTF-16BE":          inUTF16(everything, binary.BigEndian),
		"Latin-1 comment":   "# caf\xe9\n" + everything,
		"no final newline":  strings.TrimSpace(everything),
		"trailing blanks":   swap("\n", " \t\n"),
		"tabs on own lines": swap("\n", "\n\t\n\t# note\n"),
		"tab after colon":   swap(": ", ":\t"),
		"tab, then comment": swap("\n", "\t# note: |\n"),
		"document markers":  "%YAML 1.2\n---\n" + everything + "...\n",
		"empty documents":   "---\n# note\n---\n" + everything + "---\n",
		"quoted numbers":    swap("9000", `"9000"`, "rise: 3", "rise: '3'", "id: 60", "id: !!str 60"),
		"spaced durations":  swap("3s", "3 s", "500ms", "0.5 Seconds", "1m30s", "1 min 30 s"),
		"letter case":       swap("least-connections", "Least-Connections", "release", "RELEASE", "tcp", "TCP", "all,", "All,", "true", "Yes"),
		"anchors": "x-role: &role {role: control}\nx-a: &a {mode: tcp, balance: source}\nx-b: &b {mode: udp, path: proxy}\n" +
			swap("{role: control}", "*role", "mode: tcp\n    path: proxy", "<<: [*a, *b]"),
	} {
		t.Run(name, func(t *testing.T) {
			if d := diff(want, mustParse(t, text)); d != "" {
				t.Error(d)
			}
		})
	}
}

func TestOtherWaysToWriteABalancer(t *testing.T) {
	want := mustParse(t, balancer("listen: [':80']", "backends: ['a:1', '[2001:db8::1]:2']"))
	for _, text := range []string{
		`{b: {listen: [:80], backends: [a:1, {address: 2001:db8::1, port: 2}]}}`,
		`{b: {listen: "*:80", backends: [{address: a:1}, "[2001:db8::1]:2"], check: TCP, timeouts: {idle: never}}}`,
		`{"b":{"listen":":80","backends":["a:1",{"address":"2001:db8::1","port":2}],"check":{"tcp":true}}}`,
	} {
		if d := diff(want, mustParse(t, head+"addresses: {api: 192.0.2.100}\nbalancers: "+text)); d != "" {
			t.Errorf("%s: %s", text, d)
		}
	}
}

func TestLiteralTextIsKept(t *testing.T) {
	cfg := mustParse(t, address("notify:\n      - sh\n      - |\n        if a:b; then\n        \t# c\n        fi\n      - \"a\tb\""))
	if d := diff([]string{"sh", "if a:b; then\n\t# c\nfi\n", "a\tb"}, cfg.Addresses[0].Notify); d != "" {
		t.Error(d)
	}
}

func TestAddressCheckTargets(t *testing.T) {
	for text, want := range map[string]string{
		"{tcp: 6443}":                      "127.0.0.1:6443",
		"{tls: true, port: 6443}":          "127.0.0.1:6443",
		"{tcp: db.example, port: 5432}":    "db.example:5432",
		"{tls: '[::1]:443'}":               "[::1]:443",
		"{http: /a, port: 8080}":           "127.0.0.1:8080/a",
		"{http: localhost:8080/a?b=//c}":   "localhost:8080/a?b=//c",
		"{https: HTTPS://gateway.example}": "gateway.example:443/",
	} {
		if c := mustParse(t, address("check: "+text)).Addresses[0].Check; c.Target+c.Path != want || c.Port != 0 {
			t.Errorf("%s: got %+v, want %s", text, c, want)
		}
	}
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "5s": 5 * time.Second, "5\u00a0S": 5 * time.Second, "40 ms": 40 * time.Millisecond,
		"1.5d": 36 * time.Hour, "2 hours 1min": 121 * time.Minute, "500us": 500 * time.Microsecond,
	} {
		if got, ok := ParseDuration(text); !ok || got != want {
			t.Errorf("%q: got %v, %v, want %v", text, got, ok, want)
		}
	}
	for _, text := range []string{"5", "s", "1,5s", "1 000 ms", "1m30", "1 month", "999999999999d"} {
		if got, ok := ParseDuration(text); ok {
			t.Errorf("%q: got %v, want a refusal", text, got)
		}
	}
}

func TestAmbiguousFilesNameTheCause(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{"", "drover.yaml: is empty"},
		{"# nothing\n---\n", "is empty"},
		{"- a\n- b", "not a list"},
		{head + "addresses:\n\tapi: 192.0.2.100", "5:1: this line is indented with a tab"},
		{head + "addresses:\n \u00a0api: 192.0.2.100", "5:2: this line is indented with U+00A0"},
		{head + "---\nport: 1", "4:1: a second YAML document"},
		{head + "port: 80\t80", "a tab inside"},
		{head + "port:8000\ndrain_timeout: 1s", "colon needs a space"},
		{head + "port = 8000", "not `key = value`"},
		{head + "port:\u00a08000", "followed by U+00A0"},
		{head + "```", "Markdown"},
		{head + "<<<<<<< HEAD", "merge conflict"},
		{head + "y<<: {port: 1}", `"y<<": unknown key`},
		{head + "port: {{ port }}", "template"},
		{head + "port: !vault abc", `tag "!vault" is not supported`},
		{head + "port: “80”", "typographic quote"},
		{head + "port: \xe9", "not UTF-8"},
		{head + "port: *p", "no anchor"},
		{head + "x-a: &a [*a]", "no anchor"},
		{head + "<<: 5", "needs a map"},
		{head + "network: [192.0.2.0/24\nport: 1", "not valid YAML"},
		{balancer("listen: [::1]:80"), `needs quotes: "[::1]:80"`},
		{balancer("listen: *:80", "backends: a:1"), `"*:80" is an alias`},
		{inUTF16(head, binary.LittleEndian)[2:], "save it as UTF-8"},
	} {
		expectError(t, c.text, c.want)
	}
}

// repeat joins n copies of format, given each copy's number and the one before.
func repeat(n int, format string) string {
	var b strings.Builder
	for i := 1; i <= n; i++ {
		b.WriteString(strings.NewReplacer("$i", fmt.Sprint(i), "$p", fmt.Sprint(i-1)).Replace(format))
	}
	return b.String()
}

func TestLimits(t *testing.T) {
	addresses := func(n int) string { return head + "addresses:\n" + repeat(n, "  a$i: 198.51.100.$i\n") }
	if got := len(mustParse(t, addresses(MaxAddresses)).Addresses); got != MaxAddresses {
		t.Errorf("got %d addresses", got)
	}
	for _, c := range []struct{ text, want string }{
		{addresses(MaxAddresses + 1), "has 129 addresses, but the limit is 128"},
		{head + strings.Repeat("#", MaxConfigSize), "larger than the limit of 256 KiB"},
		{head + "x-a: [" + strings.Repeat("1,", maxTokens/2) + "]", "limit of 100000 keys"},
		{head + "x-a: " + strings.Repeat("[", 50_000), "deeper than the limit of 32"},
		{head + "x-a:\n" + strings.Repeat("- ", 50_000), "deeper than the limit of 32"},
		{head + "x-0: &a0 1\n" + repeat(40, "x-$i: &a$i [*a$p]\n"), "deeper than the limit of 32"},
		{head + "x-0: &a0 1\n" + repeat(20, "x-$i: &a$i [*a$p, *a$p, *a$p, *a$p, *a$p]\n"), "aliases expand"},
		{head + "x-0: &a " + strings.Repeat("a", 100_000) + "\nx-1: [" + strings.Repeat("*a, ", 50) + "]", "aliases expand"},
		{head + "x-0: &a {" + repeat(1000, "k$i: 1, ") + "}\nx-1:\n" + strings.Repeat("  <<: *a\n", 1000), "aliases expand"},
		{head + repeat(20_000, "x-$i:\n"), "limit of 4096 entries"},
		{head + "x-a: [" + strings.Repeat("1,", maxEntries+1) + "]", "limit of 4096 entries"},
		{head + "x-a:\n" + strings.Repeat("-\n", 90_000), "limit of 4096 entries"},
		{head + "port: " + strings.Repeat("<", 250_000), "expected a whole number"},
		{balancer("backends: a:9999", "listen: ["+repeat(maxListeners+1, "api:$i, ")+"]"), "limit of 1024 listeners"},
		{head + strings.Repeat("k", 256) + ": 1", "limit of 255 bytes"},
	} {
		expectError(t, c.text, c.want)
	}
	_, err := parseText(head + repeat(500, "k$i: 1\n"))
	if errs, _ := errors.AsType[Errors](err); len(errs) != maxErrors+1 || !strings.Contains(errs[maxErrors].Message, "only the first 100") {
		t.Errorf("got %d errors", len(errs))
	}
}
