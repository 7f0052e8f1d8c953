package services

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/scheduler"
)

// numbers asks programs for their versions, each file once.
type numbers struct {
	mu    sync.Mutex
	known map[programFile]answer
}

type programFile struct {
	path     string
	size     int64
	modified time.Time
}

type answer struct {
	number scheduler.Number
	told   bool
}

var numberPattern = regexp.MustCompile(`(\d{1,4})\.(\d{1,4})\.(\d{1,4})`)

// of fails only if ctx ends. A program that is missing, or tells no number, has none.
func (n *numbers) of(ctx context.Context, program string) (answer, error) {
	file, found := findProgram(program)
	if !found {
		return answer{}, nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if a, asked := n.known[file]; asked {
		return a, nil
	}
	output, err := health.RunCommand(ctx, []string{file.path, "--version"}, nil)
	if ctx.Err() != nil {
		return answer{}, fmt.Errorf("%s does not tell its version in time", file.path)
	}
	var a answer
	if match := numberPattern.FindStringSubmatch(output); err == nil && match != nil {
		for i := range a.number {
			a.number[i], _ = strconv.Atoi(match[i+1]) // a few digits
		}
		a.told = true
	}
	if n.known == nil {
		n.known = map[programFile]answer{}
	}
	n.known[file] = a
	return a, nil
}

func findProgram(program string) (programFile, bool) {
	path, err := exec.LookPath(program)
	if err != nil {
		return programFile{}, false
	}
	info, err := os.Stat(path)
	if err != nil {
		return programFile{}, false
	}
	return programFile{path, info.Size(), info.ModTime()}, true
}

// versioned lists the versions on the shelf that have a program to ask, in a fixed order.
func (s *shelf) versioned() (services []config.Service) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for v, w := range s.workloads {
		if w.Versioned != "" {
			services = append(services, config.Service{Name: v.Service, Workload: *w})
		}
	}
	slices.SortFunc(services, func(a, b config.Service) int { return strings.Compare(a.Name+" "+a.Version, b.Name+" "+b.Version) })
	return services
}

// probeNumbers asks only while some service changes its version, as nothing else needs the answers.
func (s *Services) probeNumbers(ctx context.Context, configured []config.Service) (found []scheduler.Numbered, err error) {
	s.shelf.stock(configured)
	versions := s.shelf.versioned()
	isFormer := func(v config.Service) bool {
		return !slices.ContainsFunc(configured, func(c config.Service) bool { return c.Name == v.Name && c.Version == v.Version })
	}
	if s.opts.Runner.NoExec || !slices.ContainsFunc(versions, isFormer) {
		return nil, nil
	}
	for _, v := range versions {
		a, err := s.numbers.of(ctx, v.Versioned)
		if err != nil {
			return nil, err
		}
		if a.told {
			found = append(found, scheduler.Numbered{Service: v.Name, Version: v.Version, Number: a.number})
		}
	}
	return found, nil
}

// Vet judges the programs that a config would bring to this node, which has these labels.
// refusal is what must never be tried, and failure what would not work.
func (s *Services) Vet(ctx context.Context, next *config.Config, labels config.Labels) (refusal, failure string) {
	present := s.shelf.versioned()
	for _, service := range next.Services {
		isKnown := func(v config.Service) bool { return v.Versioned == service.Versioned }
		if s.opts.Runner.NoExec || service.Versioned == "" || !service.Where.Matches(labels) || slices.ContainsFunc(present, isKnown) {
			continue
		}
		if _, found := findProgram(service.Versioned); !found {
			failure = service.Versioned + " is not installed"
			continue
		}
		skip, err := s.findSkip(ctx, service.Versioned, present)
		if err != nil {
			failure = err.Error()
		}
		if skip != "" {
			return skip, failure
		}
	}
	return "", failure
}

// findSkip compares a new program with all that the cluster runs or could fall back on.
func (s *Services) findSkip(ctx context.Context, program string, present []config.Service) (string, error) {
	wanted, err := s.numbers.of(ctx, program)
	if !wanted.told {
		return "", err
	}
	for _, v := range present {
		runs, err := s.numbers.of(ctx, v.Versioned)
		if err != nil {
			return "", err
		}
		if runs.told && runs.number.Skips(wanted.number) {
			return fmt.Sprintf("%s has version %s, and %s runs %s; go one minor version at a time, and let each rollout end",
				program, wanted.number, v.Name, runs.number), nil
		}
	}
	return "", nil
}

// Processes gives the process ID of a service's replica on each member, by the node's name.
// It is 0 where none runs, or the node is down.
func (s *Services) Processes(ctx context.Context, service string) (map[string]int, error) {
	v, _, err := s.view(ctx)
	pids := map[string]int{}
	for _, m := range v.Members {
		pids[m.Name] = 0
		for _, c := range v.Reports[m.ID].Copies {
			if m.Heard && c.Service == service && c.PID != 0 {
				pids[m.Name] = c.PID
			}
		}
	}
	return pids, err
}
