package election_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"drover/internal/election"
)

// TestStories plays each file in testdata with several seeds, which vary the
// nodes' ranks and all delays. testdata/README.md describes the language.
func TestStories(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.txt")
	if len(files) == 0 {
		t.Fatal("no stories")
	}
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".txt"), func(t *testing.T) {
			t.Parallel()
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			for seed := *first; seed < *first+max(*runs/15, 1); seed++ {
				if line, err := play(seed, string(text)); err != nil {
					t.Fatalf("%s:%d: seed %d: %v", file, line, seed, err)
				}
			}
		})
	}
}

func play(seed uint64, text string) (line int, err error) {
	var nodes, addresses int
	for i, l := range strings.Split(text, "\n") {
		if l == "" || l[0] == '#' {
			continue
		}
		if _, err := fmt.Sscanf(l, "cluster of %d with %d", &nodes, &addresses); err != nil {
			return i + 1, err
		}
		s := story{newWorld(seed, nodes, addresses)}
		err = s.try(func() {
			for j, l := range strings.Split(text, "\n")[i+1:] {
				if words := strings.Fields(l); len(words) > 0 && words[0] != "#" {
					line = i + j + 2
					s.logf("> %s", l)
					s.command(words[0], words[1:])
				}
			}
		})
		return line, err
	}
	return 0, errors.New("an empty story")
}

type story struct{ *world }

func (s story) command(verb string, args []string) {
	switch verb {
	case "wait":
		s.wait(s.duration(args[0]))
	case "expect":
		s.must(s.condition(args)())
	case "always":
		s.always = append(s.always, s.condition(args))
	case "within":
		s.within(s.duration(args[0]), s.condition(args[1:]))
	case "for":
		s.throughout(s.duration(args[0]), s.condition(args[1:]))
	case "settle":
		soloStart(s.world)
	case "heal":
		s.heal()
	case "deserted":
		s.deserted = true
	case "gateway":
		s.gateway, s.gatewayDown = true, args[0] == "fails"
	case "populated":
		s.deserted = false
	case "stranger":
		s.strange[s.keys[0]] = args[0] == "comes"
	default:
		for _, n := range s.named(verb) {
			s.act(n, args[0], args[1:])
		}
	}
}

func (s story) act(n *node, verb string, args []string) {
	key := s.keys[0]
	simple := map[string]func(){
		"starts": n.start, "stops": n.stop, "is-killed": n.kill, "loses-power": n.powerOff,
		"pauses": n.pause, "resumes": n.resume,
		"goes-deaf":         func() { n.deaf = true },
		"is-isolated":       func() { n.deaf, n.mute = true, true },
		"is-firewalled":     func() { n.firewalled = true },
		"is-unplugged":      func() { n.plug(false) },
		"loses-the-link":    func() { n.linkDead = true },
		"loses-the-gateway": func() { n.gatewayLost = true },
		"misses-their-arp":  func() { n.missesPeers = true },
		"is-misrouted":      func() { n.misrouted = true },
		"is-captured":       func() { n.captured = true },
		"is-overloaded":     func() { n.overloaded = true },
		"is-cured":          func() { n.faults = faults{} },
		"splits-off":        func() { n.side = 1 },
		"is-preferred":      func() { n.set(key, func(l *election.Local) { l.Preference = 1 }) },
	}
	switch verb {
	case "is":
		n.setFitness(lookUp(s, args[0], map[string]election.Fitness{
			"ineligible": election.Ineligible, "broken": election.Broken, "failing": election.CheckFailed,
			"drained": election.Drained, "cut-off": election.CutOff(1), "fit": election.Fit,
		}))
	case "stops-hearing":
		for _, from := range s.named(args[0]) {
			s.cuts[[2]*node{from, n}] = true
		}
	case "upgrades-in":
		n.upgrade(s.duration(args[0]))
	case "acquires-in":
		n.acquire = s.duration(args[0])
	case "drains-in":
		n.drain = s.duration(args[0])
	case "moves-to":
		_, err := n.move(key, s.named(args[0])[0])
		s.must(err)
	case "cannot-move-to":
		if _, err := n.move(key, s.named(args[0])[0]); err == nil || err.Error() != strings.Join(args[2:], " ") {
			s.must(fmt.Errorf("the move ended with %w", err))
		}
	default:
		lookUp(s, verb, simple)()
	}
}

func (s story) condition(words []string) func() error {
	if i := slices.Index(words, "and"); i >= 0 && words[1] != "because" {
		return all(s.condition(words[:i]), s.condition(words[i+1:]))
	}
	key := s.keys[0]
	switch words[0] {
	case "holder":
		return s.heldBy(key, s.named(words[1])...)
	case "answering":
		return equal("answering", words[1:], func() any { return s.holders(key) })
	case "clients-at":
		return equal("clients at", words[1:], func() any { return []*node{s.caches[0][key], s.caches[1][key]} })
	case "loads":
		return equal("loads", words[1:], func() any { return s.loads() })
	case "unmoved":
		return s.unmoved()
	case "moves-at-most":
		most, err := strconv.Atoi(words[1])
		s.must(err)
		return s.movesAtMost(most)
	case "served":
		return s.served
	case "never-two":
		return s.neverTwo
	}
	n := s.named(words[0])[0]
	view := func() election.View { return n.process.engine.View(s.now(), key) }
	switch words[1] {
	case "exited":
		return n.exited
	case "role":
		return equal("role", words[2:], func() any { return []election.Role{view().Role} })
	case "because":
		return equal("cause", words[2:], func() any { return []election.Cause{n.changes[len(n.changes)-1].Cause} })
	case "stuck":
		return equal("stuck", []string{"true"}, func() any { return []bool{view().Stuck} })
	case "relayed":
		return equal("relayed", []string{"true"}, func() any { return []bool{view().Relayed} })
	case "passes-to":
		return equal("passes to", words[2:], func() any {
			return slices.DeleteFunc(slices.Clone(s.nodes), func(to *node) bool { return !slices.Contains(view().PassTo, to.local[key].Via) })
		})
	case "never-announced":
		return equal("announcements", []string{"0"}, func() any { return []int{n.announced} })
	case "announces":
		before := n.announced
		return equal("announced", []string{"true"}, func() any { return []bool{n.announced > before} })
	}
	panic(violation("unknown condition " + words[1]))
}

// equal checks that a list prints as the given words.
func equal(what string, want []string, list func() any) func() error {
	want = slices.DeleteFunc(slices.Clone(want), func(word string) bool { return word == "none" })
	return func() error {
		if got := fmt.Sprint(list()); got != fmt.Sprint(want) {
			return fmt.Errorf("%s: %s, want %s", what, got, want)
		}
		return nil
	}
}

// named resolves a list such as n1,n3.
func (s story) named(list string) (nodes []*node) {
	for name := range strings.SplitSeq(list, ",") {
		i, err := strconv.Atoi(strings.TrimPrefix(name, "n"))
		s.must(err)
		nodes = append(nodes, s.nodes[i-1])
	}
	return nodes
}

func (s story) duration(word string) time.Duration {
	d, err := time.ParseDuration(word)
	s.must(err)
	return d
}

func lookUp[T any](s story, word string, table map[string]T) T {
	v, ok := table[word]
	if !ok {
		s.must(fmt.Errorf("unknown word %q", word))
	}
	return v
}
