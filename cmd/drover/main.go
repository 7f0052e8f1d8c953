// Command drover keeps a cluster answering when any of its machines fails.
package main

import (
	"context"
	"os"

	"drover/internal/cli"
)

func main() {
	os.Exit(cli.Main(context.Background(), os.Args[1:], os.Stdout, os.Stderr))
}
