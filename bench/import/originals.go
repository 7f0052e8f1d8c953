package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"drover/internal/lab"
	"drover/internal/lab/pki"
)

var certificates = regexp.MustCompile(`(\scrt(-list)?)\s+\S+`)

// withCertificates stands in for the certificates that a file names, which no
// public repository has. It returns a copy in dir if there are any.
func withCertificates(path, dir string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil || !certificates.Match(text) {
		return path, err
	}
	site, changed := filepath.Join(dir, "site"), filepath.Join(dir, filepath.Base(path))
	return changed, errors.Join(
		os.WriteFile(site, pki.NewAuthority("ca").Issue("site.example").PEM(), 0o600),
		os.WriteFile(site+"-list", []byte(site+"\n"), 0o600),
		os.WriteFile(changed, certificates.ReplaceAll(text, []byte("$1 "+site+"$2")), 0o600))
}

// ask runs a program's own check of a file, which runs none of the file's commands.
func ask(ctx context.Context, host *lab.Host, argv ...string) (complaint string, err error) {
	out, err := host.Run(exec.CommandContext(ctx, argv[0], argv[1:]...))
	if _, refused := errors.AsType[*exec.ExitError](err); refused {
		_, said, _ := strings.Cut(err.Error(), "exit status ")
		return "refused: " + firstLine(said+out, "parsing ", "Line "), nil
	}
	return "", err
}

func askHAProxy(ctx context.Context, host *lab.Host, path string) (string, error) {
	path, err := withCertificates(path, host.Dir())
	if err != nil {
		return "", err
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	path = filepath.Join(host.Dir(), "whole.cfg") // HAProxy insists on a final newline
	if err := os.WriteFile(path, append(text, '\n'), 0o600); err != nil {
		return "", err
	}
	return ask(ctx, host, "haproxy", "-c", "-dr", "-f", path) // -dr: a server's name need not resolve
}

var interfaces = regexp.MustCompile(`(?m)^[^#!\n]*\b(?:interface|dev)[ \t]+(\w[\w.-]*)`)

// askKeepalived first gives the host the interfaces that the file names.
func askKeepalived(ctx context.Context, host *lab.Host, path string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	made := map[string]bool{"eth0": true, "lo": true}
	for _, m := range interfaces.FindAllStringSubmatch(string(text), -1) {
		if !made[m[1]] {
			made[m[1]] = true
			if _, err := host.Run(exec.CommandContext(ctx, "ip", "link", "add", "name", m[1], "up", "type", "veth")); err != nil {
				return "", err
			}
		}
	}
	return ask(ctx, host, "keepalived", "--config-test", "--use-file", path)
}
