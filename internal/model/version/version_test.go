package version

import (
	"cmp"
	"regexp"
	"strings"
	"testing"
)

func TestReadsWhatVendorsPrintAndPeopleType(t *testing.T) {
	for text, want := range map[string]struct {
		minor   int
		release string
		exact   bool
	}{
		"v1.30.13-eks-e269113":     {30, "1.30.13", true},
		"v1.34.4-gke.1130000":      {34, "1.34.4", true},
		"v1.24.3+k3s1":             {24, "1.24.3", true},
		"v1.34.3+rke2r1":           {34, "1.34.3", true},
		"v1.22.0-rc.0+75ee307":     {22, "1.22.0-rc.0", true},
		"v1.35.0-rc1+rke2r1":       {35, "1.35.0-rc.1", true},
		"v1.22.9+vmware.1":         {22, "1.22.9", true},
		"v1.22.9_vmware.1":         {22, "1.22.9", true},
		"v1.25.12+IKS":             {25, "1.25.12", true},
		"v1.30.0+k0s":              {30, "1.30.0", true},
		"v1.24.3-2+63243a96d1c393": {24, "1.24.3", true},
		"3.5.21-0":                 {5, "3.5.21", true},
		"1.34":                     {34, "1.34", false},
		"v1.30":                    {30, "1.30", false},
		"1.22+":                    {22, "1.22", false},
		"V1.34.3":                  {34, "1.34.3", true},
		" \tv1.34.3\u00a0\r\n":     {34, "1.34.3", true},
	} {
		v, err := Parse(text)
		if err != nil || v.Minor() != want.minor || v.Release().String() != want.release || v.Exact() != want.exact {
			t.Errorf("%q: got minor %d, release %s, exact %t, %v; want %+v", text, v.Minor(), v.Release(), v.Exact(), err, want)
		}
	}
}

func TestAnUnreadableVersionIsUnknownAndNeverFine(t *testing.T) {
	known := Read("1.34.3")
	for _, text := range []string{
		"", "v", "1", "1.", "1.34.", "1.34.x", "1,34", "latest", "<none>", "-1.34", "vv1.34", "1.34 3", "1.34.3+", "1.34.3; reboot",
		"1.34.3/../x", "1.99999999999999999999", "1.34.3+\u212a3s1", "1.34.3+" + strings.Repeat("a", maxLength),
	} {
		v, err := Parse(text)
		if err == nil || !strings.Contains(err.Error(), "write it like 1.34") {
			t.Errorf("%q: got %v, want an error that gives an example", text, err)
		}
		if v.Known() || v.Kubernetes() || v.Release().String() != "Unknown" || v.Reached(known) || known.Reached(v) || v.Reached(v) ||
			v.Older(known) {
			t.Errorf("%q passes for %s", text, v)
		}
	}
}

func TestOnlyMajorOneIsKubernetes(t *testing.T) {
	for text, want := range map[string]bool{"1.34": true, "4.16.2": false, "3.5.21": false, "0.0.0": false} {
		if got := Read(text).Kubernetes(); got != want {
			t.Errorf("%s: got %t", text, got)
		}
	}
}

func TestOrder(t *testing.T) {
	for _, ascending := range [][]string{
		{"nonsense", "1.9.11", "1.22.0-alpha.3", "1.22.0-beta.0", "1.22.0-rc.2+75ee307", "1.22.0-rc10", "1.22.0", "1.22.9", "1.22.10",
			"1.23", "1.100.0"},
		{"1.30.12", "1.30.13-eks-e269113", "1.30.14"},
		{"1.24.3+k3s1", "1.24.3-k3s2", "1.24.3+k3s10", "1.24.4+k3s1"},
		{"1.34.3+rke2r1", "1.34.3+rke2r2"},
		{"1.34.4-gke.999000", "1.34.4-gke.1130000"},
		{"1.30.0+k0s", "1.30.0+k0s.1"},
		{"1.22.9+vmware.1", "1.22.9+vmware.2"},
	} {
		for i, a := range ascending {
			for j, b := range ascending {
				if got := Compare(Read(a), Read(b)); got != cmp.Compare(i, j) {
					t.Errorf("comparing %s with %s: got %d", a, b, got)
				}
			}
		}
	}
}

func TestASuffixWithNoOrderIsNeitherOlderNorNewer(t *testing.T) {
	for _, pair := range [][2]string{
		{"v1.30.13-eks-e269113", "1.30.13"}, {"v1.34.4-gke.1130000", "1.34.4"}, {"v1.24.3-2+63243a96d1c393", "1.24.3"},
		{"v1.30.13-eks-e269113", "v1.30.13-eks-0000000"}, {"1.30.1+k3s2", "1.30.1+rke2r1"}, {"1.30.0", "1.30"},
	} {
		if a, b := Read(pair[0]), Read(pair[1]); a.Older(b) || b.Older(a) {
			t.Errorf("%s and %s are ordered", a, b)
		}
	}
}

func TestReached(t *testing.T) {
	for _, c := range []struct {
		runs, target string
		want         bool
	}{
		{"v1.30.13-eks-e269113", "1.30.13", true},
		{"v1.30.13-eks-e269113", "1.30", true},
		{"v1.30.13-eks-e269113", "1.30.13-eks-0000000", false},
		{"v1.24.3+k3s1", "1.24.3+k3s2", false},
		{"v1.24.3+k3s2", "1.24.3+k3s1", false},
		{"v1.24.3+k3s1", "1.24.3-k3s1", true},
		{"v1.24.3+k3s1", "1.24.3+rke2r1", false},
		{"v1.24.3", "1.24.3+k3s1", false},
		{"v1.30.0+k0s", "1.30.0+k0s.0", true},
		{"v1.25.12+IKS", "V1.25.12-iks", true},
		{"v1.22.0-rc.0+75ee307", "1.22.0", false},
		{"v1.35.0-rc1+rke2r1", "1.35.0", false},
		{"v1.22.0-rc.0+75ee307", "1.22", true},
		{"v1.34.4", "1.34.3", false},
		{"v1.34", "1.34.0", false},
		{"3.5.21-0", "3.5.21", true},
	} {
		if got := Read(c.runs).Reached(Read(c.target)); got != c.want {
			t.Errorf("%s has reached %s: got %t", c.runs, c.target, got)
		}
	}
}

func TestOfImage(t *testing.T) {
	for image, want := range map[string]string{
		"registry.example:5000/kube-apiserver:v1.34.3":    "v1.34.3",
		"registry.example/etcd:3.5.21-0@sha256:0123abcd":  "3.5.21-0",
		"registry.example/kube-apiserver@sha256:0123abcd": "",
		"registry.example:5000/kube-apiserver":            "",
		"kube-proxy:latest":                               "",
	} {
		if got := OfImage(image); got != want {
			t.Errorf("%s: got %q, want %q", image, got, want)
		}
	}
}

func FuzzWhatIsAcceptedIsSafeAndReadsBack(f *testing.F) {
	f.Add("v1.22.0-rc.0+75ee307")
	f.Add(" V1.34 ")
	safe := regexp.MustCompile(`^[0-9][0-9A-Za-z.+_-]*$`)
	f.Fuzz(func(t *testing.T, text string) {
		if v := Read(text); v.Known() && (!safe.MatchString(v.String()) || !Read(v.String()).Reached(v) || !v.Reached(v.Release())) {
			t.Errorf("%q reads as %q", text, v)
		}
	})
}
