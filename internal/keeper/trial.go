package keeper

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync"
	"time"

	"drover/internal/api"
	"drover/internal/config"
	"drover/internal/health"
	"drover/internal/keeper/revisions"
	"drover/internal/runner"
)

// trialVariable makes `drover run` stop once it has understood its command line.
// A keeper that failed before that point could not go back to its predecessor.
// Its value tells the keepers that ask apart.
const (
	trialVariable  = "DROVER_TRIAL"
	withoutSandbox = "1" // it runs a process that names no user as root
	withSandbox    = "2"
)

// trialTimeout is how long a keeper waits for the answer.
const trialTimeout = 10 * time.Second

// trialAnswer is a line for each handoff format that a keeper reads.
func trialAnswer() string { return fmt.Sprintf("reads handoff format %d.", handoffFormat) }

// answerTrial reports whether this process was started only to be tried, and why
// it must not take over.
func answerTrial(ctx context.Context, opts Options) (tried bool, err error) {
	asker := os.Getenv(trialVariable)
	if asker == withoutSandbox {
		err = judgeConfig(ctx, opts)
	}
	if asker != "" && err == nil {
		fmt.Println(trialAnswer())
	}
	return asker != "", err
}

// judgeConfig refuses if a check or a service of the running config would stop working.
func judgeConfig(ctx context.Context, opts Options) error {
	path, data := opts.ConfigPath, opts.DataDir
	last, err := revisions.Last(revisions.Place{Config: path, DataDir: data})
	if err != nil {
		return nil //nolint:nilerr // a damaged disk must not stop an upgrade; the new worker still reads the config
	}
	if len(last.Config.Unworkable) > 0 {
		return checkRefusal(last.Config.Unworkable)
	}
	if opts.NoExec {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, trialTimeout/2)
	defer cancel()
	address := sync.OnceValue(func() netip.Addr { return ownAddress(ctx, data) })
	return refusal(runner.Breaks(ctx, runner.Options{DataDir: data, Config: path, Address: address}, last.Config))
}

// ownAddress asks the keeper that runs the trial. Most servers answer on loopback too.
func ownAddress(ctx context.Context, data string) netip.Addr {
	status, _ := api.NewClient(data).Status(ctx)
	for _, node := range status.Nodes {
		if node.Name == status.Node && node.Address.IsValid() {
			return node.Address
		}
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

// checkRefusal is refusal for the checks that would go without their credentials.
func checkRefusal(checks config.Errors) error {
	const most = 8
	var sentences []string
	for _, e := range checks[:min(len(checks), most)] {
		sentences = append(sentences, e.Key+": "+e.Message)
	}
	return fmt.Errorf("the config must change first. %s. Then run `drover apply`, and upgrade again", strings.Join(sentences, ". "))
}

// refusal is one line with the remedies first: the keeper quotes it, and keeps 4 KiB.
func refusal(breaks []runner.Break) error {
	if len(breaks) == 0 {
		return nil
	}
	const mostNames, mostCauses = 25, 4
	var processes, containers, sentences []string
	for _, b := range breaks[:min(len(breaks), mostNames)] {
		if b.Container {
			containers = append(containers, b.Service)
		} else {
			processes = append(processes, b.Service)
		}
	}
	if len(processes) > 0 {
		sentences = append(sentences, "A process with no `user` now runs unprivileged. Add `user: root` to these services: "+strings.Join(processes, ", "))
	}
	if len(containers) > 0 {
		sentences = append(sentences, "A container's check command now runs in the container. Give these services a tcp or http check, "+
			"or a command that works both there and on the node: "+strings.Join(containers, ", "))
	}
	if len(breaks) > mostNames {
		sentences = append(sentences, fmt.Sprintf("The next try names %d more", len(breaks)-mostNames))
	}
	sentences = append(sentences, "Then run `drover apply`, and upgrade again")
	for _, b := range breaks[:min(len(breaks), mostCauses)] {
		sentences = append(sentences, b.Service+": "+b.Cause)
	}
	return errors.New("the config must change first. " + strings.Join(sentences, ". "))
}

// tryKeeper runs a binary with this keeper's own command line.
func tryKeeper(ctx context.Context, binary string) error {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	output, err := health.RunCommand(ctx, append([]string{binary}, os.Args[1:]...), []string{trialVariable + "=" + withSandbox})
	switch {
	case err != nil && output != "":
		return fmt.Errorf("%w; it printed %q", err, output)
	case err == nil && !strings.Contains(output, trialAnswer()):
		return fmt.Errorf("it is not a drover that can take over from this one; it printed %q", output)
	}
	return err
}
