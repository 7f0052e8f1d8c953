// Package version names the running build.
package version

import "runtime/debug"

// release is set by the linker: -X drover/internal/version.release=1.2.3.
var release string

// String is the release, or else what the Go toolchain recorded of the source.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
