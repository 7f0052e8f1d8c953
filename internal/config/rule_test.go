package config

import (
	"strings"
	"testing"
)

func TestMistakesInRules(t *testing.T) {
	for keys, want := range map[string]string{
		`request_rules: {when: {of: pth}, respond: 403}`:                    `did you mean "path"`,
		`request_rules: {when: {of: status, is: 200}, respond: 403}`:        `no variable is named "status"`,
		`request_rules: {when: {of: path, is: a, prefix: b}, reject: true}`: "more than one test",
		`request_rules: {when: {of: path, regex: '(?=a)'}, reject: true}`:   "RE2",
		`request_rules: {when: {}, reject: true}`:                           "of, any or not",
		`request_rules: {when: [], reject: true}`:                           "empty list",
		`request_rules: {when: {of: backends_up.x}, reject: true}`:          `is named "x"`,
		`request_rules: {respond: 403, reject: true}`:                       "make them two rules",
		`request_rules: {rewrite: path, regex: a, to: '${1}'}`:              "no group 1",
		`request_rules: {rewrite: path, to: '${1}'}`:                        "no variable",
		`request_rules: {rewrite: header.Content-Length, to: '1'}`:          "frames the message",
		`request_rules: {rewrite: path}`:                                    `"to" is missing`,
		`response_rules: {respond: 403}`:                                    "only to requests",
		`routes: {like: x}`:                                                 "no earlier route",
		`routes: [{name: x, path: /a}, {like: x, sticky: true}]`:            "beside like",
		`hash_by: '${path}'`:                                                "balance: source",
		`sticky: {prefix: true}`:                                            "name of the backends' cookie",
	} {
		text := "{cluster: c, nodes: 1, secret_file: s, balancers: {a: {listen: ':80', mode: http, backends: 192.0.2.1:80, " + keys + "}}}"
		if _, err := Parse(Bundle{Main: []byte(text)}, "/"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", keys, err, want)
		}
	}
}

func TestBalancersChainOverLoopbackButNotInACircle(t *testing.T) {
	for last, sound := range map[string]bool{"192.0.2.1:80": true, "127.0.0.1:1": false, "localhost:2": false} {
		text := "{cluster: c, nodes: 1, secret_file: s, balancers: {a: {listen: ':1', backends: 127.0.0.1:2}, " +
			"b: {listen: 127.0.0.1:2, routes: {backends: " + last + "}}}}"
		if _, err := Parse(Bundle{Main: []byte(text)}, "/"); (err == nil) != sound {
			t.Errorf("with %s: %v", last, err)
		}
	}
}
