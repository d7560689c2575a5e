// Package version reads Kubernetes versions as vendors print them and people type them.
package version

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/Masterminds/semver/v3"
)

const maxLength = 128

var (
	pattern = regexp.MustCompile(`^v?(\d{1,4})\.(\d{1,4})(?:\+|\.(\d{1,4})(?:-(alpha|beta|rc)\.?(\d{1,4}))?` +
		`(?:[-+_.]([0-9a-z][0-9a-z.+_-]*))?)?$`)
	// revision matches the vendor suffixes that count upwards. Others, such as commit hashes, have no order.
	revision = regexp.MustCompile(`^(k3s|rke2r|k0s|gke|vmware)\.?(\d{0,9})(?:$|[.+_-])`)
)

// Version is a Kubernetes or etcd version. The zero value stands for one that could not be read.
type Version struct {
	release *semver.Version // without any vendor suffix, which semver would take for a prerelease
	exact   bool
	vendor  string
	// text is as it was given, and bare without the suffix.
	text, bare string
}

// Parse reads "1.34", "v1.34.3", " V1.34.3 ", "v1.30.13-eks-e269113" and their like.
// What it accepts is safe in a subject, a file name or a program's arguments.
func Parse(text string) (Version, error) {
	text = strings.TrimSpace(text)
	var m []string
	// A letter outside ASCII, such as the Kelvin sign, may have its lower case inside, and then shrinks.
	if lower := strings.ToLower(text); len(text) <= maxLength && len(lower) == len(text) {
		m = pattern.FindStringSubmatch(lower)
	}
	if m == nil {
		return Version{}, fmt.Errorf("%.60q is not a version: write it like 1.34 or 1.34.3", text)
	}
	prerelease := strings.TrimSuffix(m[4]+"."+m[5], ".") // RKE2 and k3s write rc1 for rc.1
	v := Version{
		release: semver.New(number(m[1]), number(m[2]), number(m[3]), prerelease, ""),
		exact:   m[3] != "", vendor: m[6], text: strings.TrimLeft(text, "vV"),
	}
	if v.bare = v.release.String(); !v.exact {
		v.bare = fmt.Sprintf("%d.%d", v.release.Major(), v.release.Minor())
	}
	return v, nil
}

// The cache exists because a cluster has only a few versions, which are parsed for each of its nodes many times a second.
var (
	cache     sync.Map
	cacheSize atomic.Int64
)

const maxCached = 1000

// Read is Parse for what a cluster reports, where an unreadable version is a fact rather than an error.
func Read(text string) Version {
	if v, known := cache.Load(text); known {
		return v.(Version)
	}
	v, _ := Parse(text)
	if len(text) <= maxLength && cacheSize.Add(1) <= maxCached {
		cache.Store(strings.Clone(text), v)
	}
	return v
}

// OfMinor returns the version that names only a minor of Kubernetes 1.
func OfMinor(minor int) Version { return Read("1." + strconv.Itoa(minor)) }

func number(digits string) uint64 {
	n, _ := strconv.ParseUint(digits, 10, 32) // the patterns admit only digits, or none for zero
	return n
}

// Known reports whether the version could be read.
func (v Version) Known() bool { return v.release != nil }

// Kubernetes reports whether the version is known, and one of Kubernetes 1, whose skew rules Refit has.
func (v Version) Kubernetes() bool { return v.Known() && v.release.Major() == 1 }

// Exact reports whether the version names a patch.
func (v Version) Exact() bool { return v.exact }

// Minor returns the minor, by which skew is judged.
func (v Version) Minor() int {
	if !v.Known() {
		return 0
	}
	return int(v.release.Minor())
}

// String returns the version as it was given, without its "v".
func (v Version) String() string {
	if !v.Known() {
		return "Unknown"
	}
	return v.text
}

func (v Version) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

func (v *Version) UnmarshalText(text []byte) error {
	*v = Read(string(text))
	return nil
}

// Release returns the version without its vendor's suffix.
func (v Version) Release() Version {
	v.vendor, v.text = "", v.bare
	return v
}

// Compare orders by release, and then by revision between builds of one vendor.
// An unknown version comes first, and a bare minor equals all its patches.
func Compare(a, b Version) int {
	switch {
	case !a.Known() || !b.Known():
		return cmp.Compare(min(len(a.bare), 1), min(len(b.bare), 1)) // bare is empty only in an unknown version
	case !a.exact || !b.exact:
		return cmp.Or(cmp.Compare(a.release.Major(), b.release.Major()), cmp.Compare(a.Minor(), b.Minor()))
	case a.text == b.text:
		return 0
	}
	byRevision, _ := compareRevisions(a.vendor, b.vendor)
	return cmp.Or(a.release.Compare(b.release), byRevision)
}

func compareRevisions(a, b string) (order int, comparable bool) {
	if a == "" || b == "" {
		return 0, false
	}
	x, y := revision.FindStringSubmatch(a), revision.FindStringSubmatch(b)
	if x == nil || y == nil || x[1] != y[1] {
		return 0, false
	}
	return cmp.Compare(number(x[2]), number(y[2])), true
}

// Older reports whether v is known to come before other.
func (v Version) Older(other Version) bool { return v.Known() && Compare(v, other) < 0 }

// Reached reports whether v is what the target asks for. A target asks only for
// what it names: a bare minor is met by any patch, and a bare release by any vendor's build.
func (v Version) Reached(target Version) bool {
	if !v.Known() || !target.Known() || Compare(v, target) != 0 || (target.exact && !v.exact) {
		return false
	}
	_, sameVendor := compareRevisions(v.vendor, target.vendor)
	return target.vendor == "" || sameVendor || slices.Equal(words(v.vendor), words(target.vendor))
}

func words(suffix string) []string {
	return strings.FieldsFunc(suffix, func(r rune) bool { return strings.ContainsRune(".+_-", r) })
}

// OfImage returns the version in an image's tag, or "" if it has none.
func OfImage(image string) string {
	image, _, _ = strings.Cut(image, "@")
	_, tag, _ := strings.Cut(image[strings.LastIndex(image, "/")+1:], ":")
	if !Read(tag).Known() {
		return ""
	}
	return tag
}

// etcd 3.6 reads its list of members from a different store than 3.5 does. If the two stores disagree, removed members
// come back, and can cost quorum. Both the planner and the kubeadm driver guard that upgrade with these versions.
var (
	// EtcdSafeFor36 is the first etcd that repairs such a disagreement when it starts. Every member must run it before Etcd36.
	EtcdSafeFor36 = Read("3.5.26")
	Etcd36        = Read("3.6")
)
