package torture

import (
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// roleVariable, in its environment, makes this program a service's replica.
const roleVariable = "TORTURE_REPLICA"

// ActAsReplica returns at once, unless drover has started this program as a
// replica. Call it first in main.
func ActAsReplica() {
	switch os.Getenv(roleVariable) {
	case "":
		return
	case "ledger":
		fmt.Fprintln(os.Stderr, keepLedger())
	default:
		fmt.Fprintln(os.Stderr, http.ListenAndServe(":"+os.Getenv("PORT"), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = fmt.Fprintln(w, os.Getenv("DROVER_NODE"), os.Getenv("DROVER_ADDRESS"))
		})))
	}
	os.Exit(1)
}

// keepLedger signs a file that all hosts share, for as long as drover lets it.
func keepLedger() error {
	signal.Ignore(syscall.SIGTERM)
	file, err := os.OpenFile(os.Getenv("LEDGER"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	for began := time.Now().UnixNano(); err == nil; time.Sleep(50 * time.Millisecond) {
		_, err = fmt.Fprintln(file, os.Getenv("DROVER_FENCE"), began)
	}
	return err
}
