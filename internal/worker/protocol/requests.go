package protocol

import (
	"net/netip"
	"strings"
	"time"

	"drover/internal/balancer/kernel"
	"drover/internal/config"
	"drover/internal/health"
)

// What a confined worker asks of its keeper, which trusts none of it. The keeper passes
// those of the kernel on to the privileged process.
var (
	RunCheck     = Op[CheckRun, health.Result]{"run-check"}
	ReadFile     = Op[FileVersion, []byte]{"read-file"} // nil if the worker's version is the present one
	LoadKernel   = Op[kernel.Build, kernel.Equipment]{"load-kernel"}
	AttachKernel = Op[[]uint32, Nothing]{"attach-kernel"}
	UnloadKernel = Op[Nothing, Nothing]{"unload-kernel"}
)

// Execute is what the keeper makes of a RunCheck, for the privileged process.
var Execute = Op[Execution, health.Result]{"execute"}

// CheckRun is one try of a check by a command. It can name only one that the keeper knows.
type CheckRun struct {
	Command config.Digest  `json:"command"`
	Timeout time.Duration  `json:"timeout"`
	Backend netip.AddrPort `json:"backend"`
}

// CommandDigest names a command in a CheckRun.
func CommandDigest(argv []string) config.Digest {
	return config.DigestOf([]byte(strings.Join(argv, "\x00")))
}

// Execution is a CheckRun with its command.
type Execution struct {
	Command []string       `json:"command"`
	Timeout time.Duration  `json:"timeout"`
	Backend netip.AddrPort `json:"backend"`
}

// FileVersion is a file of a check, such as its token, as the worker has it.
type FileVersion struct {
	Path   string        `json:"path"`
	Digest config.Digest `json:"digest"`
}
