package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A rate is requests a second, as wrk makes them.
type rate struct {
	name    string
	port    uint16
	closing bool // each request has a connection of its own
}

func rates() []rate {
	return []rate{
		{"tcp", tcpPort, false},
		{"http", httpPort, false},
		{"https", tlsPort, false},
		{"tcp-new", tcpPort, true},
		{"http-new", httpPort, true},
	}
}

// A load is one run. Its CPU is in microseconds a request.
type load struct{ perSecond, machineCPU, processCPU float64 }

func (r *rig) rate(ctx context.Context, rate rate) error {
	var direct load
	return inTurns(r.runs, r.serving(rate.port), func(s *system) error {
		got, err := r.load(ctx, rate, s)
		if err != nil {
			return err
		}
		r.results.Add(rate.name+"/requests_per_s", s.name, got.perSecond)
		if s.name == directName {
			direct = got
			return nil
		}
		r.results.Add(rate.name+"/added_cpu_us", s.name, got.machineCPU-direct.machineCPU)
		if s.pids != nil {
			r.results.Add(rate.name+"/process_cpu_us", s.name, got.processCPU)
		}
		return nil
	})
}

var wrkResult = regexp.MustCompile(`(?s)(\d+) requests in .*Requests/sec:\s+([\d.]+)`)

func (r *rig) load(ctx context.Context, rate rate, s *system) (load, error) {
	url := fmt.Sprintf("http://%s/", s.at(rate.port))
	if s.name == directName {
		url = fmt.Sprintf("http://%s/", s.at(tcpPort))
	} else if rate.port == tlsPort {
		url = fmt.Sprintf("https://%s/", s.at(tlsPort))
	}
	args := []string{"-t1", fmt.Sprint("-c", r.connections), fmt.Sprintf("-d%ds", r.length/time.Second), "--timeout", "10s", url}
	if rate.closing {
		args = append(args, "-H", "Connection: close")
	}
	processBefore, err1 := sum(s, cpuTime)
	machineBefore, err2 := machineCPU()
	out, err3 := r.client.Run(exec.CommandContext(ctx, "wrk", args...))
	if s.name == kernelName && rate.closing {
		time.Sleep(afterglow)
	}
	machine, err4 := machineCPU()
	process, err5 := sum(s, cpuTime)
	if err := errors.Join(err1, err2, err3, err4, err5); err != nil {
		return load{}, err
	}
	match := wrkResult.FindStringSubmatch(out)
	if match == nil || match[1] == "0" || strings.Contains(out, "Non-2xx") || strings.Contains(out, "Socket errors") {
		return load{}, fmt.Errorf("requests failed:\n%s", out)
	}
	count, _ := strconv.ParseFloat(match[1], 64) // both have matched digits
	perSecond, _ := strconv.ParseFloat(match[2], 64)
	each := func(d time.Duration) float64 { return float64(d.Microseconds()) / count }
	return load{perSecond, each(machine - machineBefore), each(process - processBefore)}, nil
}

// afterglow is how long the kernel path takes to clear away closed flows. That work
// is its own, and must not fall into the next system's run.
const afterglow = 2500 * time.Millisecond
