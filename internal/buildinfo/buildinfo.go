// Package buildinfo says which release of Refit this is.
package buildinfo

import "runtime/debug"

// stamp is set by the linker, in an archive or an image.
var stamp string

// Version returns the stamp, or else the module's version, as after go install.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && stamp == "" {
		return info.Main.Version
	}
	return stamp
}
