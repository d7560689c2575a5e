// Package arch tests the shape of the source: which package may import which, that the cores
// are pure, that the mains are thin, and that no line is too long. It has no code but its tests.
package arch
