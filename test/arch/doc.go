// Package arch holds the rules about which package may import which, as tests. It has no code.
package arch
