package main

import "context"

type scenario struct {
	name, about string
	soak        bool // long, run once, and for drover alone
	onNodes     bool // the backends run on the nodes
	fast        bool // both systems have a heartbeat of 10 ms
	kernel      bool // drover has `path: kernel`
	run         func(context.Context, *rig) ([]reading, error)
}

func (s scenario) group() string {
	if s.soak {
		return "soaks"
	}
	return "faults"
}

func scenarios() []scenario {
	return []scenario{
		{name: "power-off", about: "the holder loses power", run: powerOff(250, noLimit)},
		{name: "power-off-fast", about: "likewise, with a heartbeat of 10 ms", fast: true, run: powerOff(50, noLimit)},
		{name: "power-off-backend", about: "likewise, and one of three backends dies with it", onNodes: true, run: powerOff(250, 0)},
		{name: "power-off-kernel", about: "likewise, with the kernel path and connections of 100 ms", kernel: true, run: survival},
		{name: "kill", about: "SIGKILL to what holds the address", run: kill},
		{name: "freeze", about: "SIGSTOP to what balances", run: freeze},
		{name: "planned", about: "drover move, or a clean stop of keepalived", run: planned},
		{name: "partition", about: "a partition with a holder on each side heals", run: partition},
		{name: "saturated", about: "every core is kept busy, and 1% of all frames are lost", soak: true, run: saturated},
		{name: "rolling", about: "each node is drained and restarted, under load", soak: true, run: rolling},
		{name: "upgrade", about: "each node is upgraded in place, under 1,000 held connections", soak: true, run: upgrade},
		{name: "reloads", about: "200 reloads, some invalid, under 1,000 held connections", soak: true, run: reloads},
	}
}
