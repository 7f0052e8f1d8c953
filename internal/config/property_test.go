package config

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/goccy/go-yaml"
)

// checkOutcome holds what must be true of any input: it gives printable errors,
// or a Config that keeps the promises of its types.
func checkOutcome(t *testing.T, text string) (accepted bool) {
	t.Helper()
	cfg, err := parseText(text)
	hold := func(ok bool, promise string) {
		t.Helper()
		if !ok {
			t.Fatalf("broken: %s\ninput: %q\ngot: %+v, %v", promise, text, cfg, err)
		}
	}
	if err != nil {
		errs, _ := errors.AsType[Errors](err)
		hold(cfg == nil && len(errs) > 0, "a refusal has reasons")
		for _, e := range errs {
			hold(!strings.ContainsFunc(e.Error(), unicode.IsControl), "an error is one printable line")
		}
		return false
	}
	checkExcerpt(t, Bundle{Main: []byte(text)})
	hold(cfg.Cluster != "" && cfg.Nodes.Count > 0 && cfg.SecretFile != "", "the required keys are set")
	hold(cfg.Election.Heartbeat > 0 && cfg.Election.DownAfter >= 3*cfg.Election.Heartbeat, "the election can work")
	for _, a := range cfg.Addresses {
		hold(len(a.IPs) > 0, "an address has IPs")
		for _, ip := range a.IPs {
			hold(cfg.floating(ip) == a.Name && !slices.Contains(cfg.Nodes.Seeds, ip.String()), "an IP has one owner")
		}
		hold(a.Check == nil || (a.Check.Target == "") != (len(a.Check.Command) == 0), "a check has a target or a command")
	}
	seen := map[Endpoint]bool{}
	for _, l := range cfg.Listens() {
		hold(l.Addr.IsValid() && l.Addr.Port() != 0 && !seen[l.Endpoint], "listeners are distinct")
		hold(l.Floating == cfg.floating(l.Addr.Addr()) && (!l.Shared || l.Floating != ""), "only floating listeners are shared")
		seen[l.Endpoint] = true
	}
	for _, b := range cfg.Balancers {
		hold(len(b.Listen) > 0 && len(b.Backends) > 0 && b.Check.Interval > 0, "a balancer is complete")
		for _, backend := range b.Backends {
			hold(backend.Port != 0 && backend.Kind != "", "a backend is complete")
		}
	}
	return true
}

func TestSlipsNeverGiveABrokenConfig(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	words := regexp.MustCompile(`[\w.:/-]*\w|\s+|.`).FindAllString(everything, -1)
	extra := []string{"", "~", "0", "[]", "{}", `""`, "*a", "&a ", "<<", "? ", "|", "!", "#", "\t", "---", "\x1b"}
	accepted := 0
	const runs = 3000
	for range runs {
		changed := slices.Clone(words)
		for range 1 + rng.IntN(2) {
			from := [][]string{words, extra}[rng.IntN(2)]
			changed[rng.IntN(len(changed))] = from[rng.IntN(len(from))]
		}
		if checkOutcome(t, strings.Join(changed, "")) {
			accepted++
		}
	}
	if accepted < runs/50 || accepted > runs/2 {
		t.Errorf("%d of %d were accepted, so one side is barely tested", accepted, runs)
	}
}

// Ansible's to_yaml and to_json write the same settings in other styles and orders.
func TestStyleAndKeyOrderDoNotMatter(t *testing.T) {
	text := strings.NewReplacer("007", `"007"`, "1.10", `"1.10"`, ":8080", `":8080"`).Replace(everything)
	want := mustParse(t, text)
	rng := rand.New(rand.NewPCG(3, 4))
	for range 50 {
		var top yaml.MapSlice
		must(t, yaml.UnmarshalWithOptions([]byte(text), &top, yaml.UseOrderedMap()))
		rng.Shuffle(len(top), func(i, j int) { top[i], top[j] = top[j], top[i] })
		styles := []yaml.EncodeOption{yaml.JSON(), yaml.Flow(true), yaml.IndentSequence(true), yaml.UseSingleQuote(true)}
		again, err := yaml.MarshalWithOptions(top, yaml.Indent(2+rng.IntN(4)), styles[rng.IntN(len(styles))])
		must(t, err)
		if d := diff(want, mustParse(t, string(again))); d != "" {
			t.Fatalf("%s\n%s", again, d)
		}
	}
}

func TestAnyRandomSecretWorks(t *testing.T) {
	source := rand.NewChaCha8([32]byte{5})
	for i := range 5000 {
		secret := make([]byte, MinSecretSize+i%3)
		_, _ = source.Read(secret)
		want := canonicalSecret(secret)
		if len(want) < MinSecretSize || !bytes.HasPrefix(secret, want) {
			t.Fatalf("%q became %q", secret, want)
		}
		for _, format := range []string{"%s\n", "%s\r\n", bom + "%s", bom + "%s\r\n"} {
			if got := canonicalSecret(fmt.Appendf(nil, format, secret)); !bytes.Equal(got, want) {
				t.Fatalf("%q saved as %q became %q", secret, format, got)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{everything, withToken, address("<<: &a {check: {tcp: 1}}\n  b: *a")} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) { checkOutcome(t, text) })
}
