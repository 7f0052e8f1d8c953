package node

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"drover/internal/health"
)

// trialVariable makes `drover run` stop once it has understood its command line.
// A keeper that failed before that point could not go back to its predecessor.
const trialVariable = "DROVER_TRIAL"

// trialAnswer is a line for each handoff format that a keeper reads.
func trialAnswer() string { return fmt.Sprintf("reads handoff format %d.", handoffFormat) }

// answerTrial reports whether this process was started only to be tried.
func answerTrial() bool {
	if os.Getenv(trialVariable) == "" {
		return false
	}
	fmt.Println(trialAnswer())
	return true
}

// tryKeeper runs a binary with this keeper's own command line.
func tryKeeper(ctx context.Context, binary string) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	output, err := health.RunCommand(ctx, append([]string{binary}, os.Args[1:]...), []string{trialVariable + "=1"})
	switch {
	case err != nil && output != "":
		return fmt.Errorf("%w; it printed %q", err, output)
	case err == nil && !strings.Contains(output, trialAnswer()):
		return fmt.Errorf("it is not a drover that can take over from this one; it printed %q", output)
	}
	return err
}
