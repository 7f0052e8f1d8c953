package runner_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"drover/internal/lab/labtest"
	"drover/internal/runner"
)

// The programs of a stop. Each notes in the log what reaches it.
var stopScripts = map[string]string{
	// Like node and nginx, it hides that a shell has started it with `&`. It takes a while to end.
	"server": `#!/usr/bin/perl
$| = 1; $SIG{INT} = $SIG{QUIT} = sub { print "$ARGV[0] got INT\n"; $stop = 1 }; $SIG{TERM} = sub { print "$ARGV[0] got TERM\n"; $stop = 1 };
open(my $f, ">>", "pids"); print $f "$$\n"; close $f;
select(undef, undef, undef, 0.05) until $stop; select(undef, undef, undef, 0.1) for 1..8; print "$ARGV[0] has flushed\n";`,
	// Like Patroni, it has a daemon, which it ends in its own way and time.
	"manager": `#!/usr/bin/perl
$| = 1; $SIG{TERM} = sub { $stop = 1 };
chomp($daemon = qx(setsid ./server a >&2 & echo \$!));
select(undef, undef, undef, 0.05) until $stop; select(undef, undef, undef, 0.1) for 1..8;
kill "INT", $daemon; select(undef, undef, undef, 0.05) while kill 0, $daemon;`,
}

func TestAStopIsTheProgramsOwn(t *testing.T) {
	labtest.Need(t, "perl", "bash", "dash")
	t.Parallel()
	for name, c := range map[string]struct{ script, want string }{
		"a manager":                    {"exec ./manager", "INT"},
		"a manager under a wrapper":    {"./manager; echo done", "INT"},
		"a manager under a deaf shell": {"trap '' TERM; ./manager; echo done", "INT"},
		"nested wrappers":              {"sh -c './server a; echo inner'; echo outer", "TERM"},
		"a shell that ignores it":      {"trap '' TERM; ./server a; echo done", "TERM"},
		"a shell that defers it":       {"trap 'echo trapped' TERM; ./server a; echo done", "TERM"},
		"a trap that passes it on":     {"trap 'kill $!; wait $!' TERM; ./server a & wait $!", "TERM"},
		"a trap that sends another":    {"trap 'sleep 1; kill -INT $!; wait' TERM; ./server a & wait", "INT"},
		"a pipeline":                   {"./server a | cat | cat; echo done", "TERM"},
		"a pipeline with a trap":       {"trap 'echo trapped' TERM; ./server a | cat", "TERM"},
		"the end of a pipeline":        {"sleep 600 | ./server a", "TERM"},
		"a daemon that is left":        {"(setsid ./server a &); exec sleep 600", "TERM"},
	} {
		for _, shell := range []string{"dash", "bash"} {
			t.Run(name+" in "+shell, func(t *testing.T) {
				t.Parallel()
				n := newNode(t)
				for name, text := range stopScripts {
					must(t, os.WriteFile(n.dir+"/"+name, []byte(text), 0o755))
				}
				w := n.app(strings.Replace(script(c.script), "sh", shell, 1), "dir: .", "stop_timeout: 1h")
				n.set(w)
				pids := n.pids(1)
				n.await(w, runner.Ready)
				n.set()
				n.awaitNone()
				log := n.log()
				if strings.Count(log, "a got ") != 1 || !strings.Contains(log, "a got "+c.want) || !strings.Contains(log, "a has flushed") || slices.ContainsFunc(pids, alive) {
					t.Errorf("want one %s, and then time to flush", c.want)
				}
			})
		}
	}
}

func TestAShutdownWaitsForTheReplicas(t *testing.T) {
	t.Parallel()
	for name, keeperRuns := range map[string]bool{"with a keeper": true, "without": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			w := n.app(script(`trap "sleep 2; echo flushed; exit" TERM; echo $$ >>$DIR/pids; sleep 600 & wait`), "stop_timeout: 1h")
			n.set(w)
			pid := n.pids(1)[0]
			n.await(w, runner.Ready)
			if !keeperRuns {
				n.stop()
			}
			stopped, err := runner.Halt(t.Context(), n.dir+"/data", keeperRuns)
			if stopped != 1 || err != nil || alive(pid) || !strings.Contains(n.log(), "out flushed") {
				t.Fatalf("it has stopped %d: %v", stopped, err)
			}
			if keeperRuns {
				n.await(w, runner.Waiting, "shutdown")
				labtest.Consistently(t, 2*time.Second, "it stays stopped", func() bool { return n.replica(w).State == runner.Waiting })
				n.stop()
			}
			n.start()
			n.Set(n.Remembered())
			n.await(w, runner.Ready)
		})
	}
}
