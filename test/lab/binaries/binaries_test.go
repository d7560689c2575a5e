//go:build linux

package binaries_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/refit-k8s/refit/test/lab/binaries"
)

func sourceServedBy(t *testing.T, handler http.HandlerFunc) binaries.Source {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return binaries.Source{Cache: t.TempDir(), KubernetesURL: server.URL, EtcdURL: server.URL}
}

// serveKubernetes gives each program its own name, plus damage, as content.
func serveKubernetes(damage string, requests *atomic.Int32) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if name, isSum := strings.CutSuffix(path.Base(r.URL.Path), ".sha256"); isSum {
			_, _ = fmt.Fprintf(w, "%x", sha256.Sum256([]byte(name)))
		} else {
			_, _ = fmt.Fprint(w, name+damage)
		}
	}
}

func TestConcurrentCallersShareOneDownload(t *testing.T) {
	var requests atomic.Int32
	source := sourceServedBy(t, serveKubernetes("", &requests))
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			release, err := source.Kubernetes(t.Context(), "1.34.3")
			content, readErr := os.ReadFile(release.Path("kubectl"))
			if err != nil || string(content) != "kubectl" {
				t.Errorf("got %q, %v", content, errors.Join(err, readErr))
			}
		})
	}
	callers.Wait()
	if got := requests.Load(); got != 8 {
		t.Errorf("made %d requests, want 8: four programs and their checksums", got)
	}
}

func TestDamagedDownloadIsRefusedAndNotCached(t *testing.T) {
	source := sourceServedBy(t, serveKubernetes("!", new(atomic.Int32)))
	_, err := source.Kubernetes(t.Context(), "1.34.3")
	if err == nil || !strings.Contains(err.Error(), "checksum") || !strings.Contains(err.Error(), binaries.FolderVariable) {
		t.Errorf("got %v, want an error that names the checksum and what to do", err)
	}
	if entries, _ := os.ReadDir(source.Cache); len(entries) != 1 || entries[0].Name() != "lock" {
		t.Errorf("the cache holds %v", entries)
	}
}

func TestEtcdIsCheckedAndUnpacked(t *testing.T) {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	entries := tar.NewWriter(zipped)
	headerErr := entries.WriteHeader(&tar.Header{Name: "etcd-v3/etcd", Size: 4})
	_, err := entries.Write([]byte("etcd"))
	if err := errors.Join(headerErr, err, entries.Close(), zipped.Close()); err != nil {
		t.Fatal(err)
	}
	source := sourceServedBy(t, func(w http.ResponseWriter, r *http.Request) {
		if folder, name := path.Split(r.URL.Path); name == "SHA256SUMS" {
			_, _ = fmt.Fprintf(w, "00  other.zip\n%x  etcd-%s-linux-%s.tar.gz\n", sha256.Sum256(archive.Bytes()),
				path.Base(folder), runtime.GOARCH)
		} else {
			_, _ = w.Write(archive.Bytes())
		}
	})
	program, err := source.Etcd(t.Context())
	if content, _ := os.ReadFile(program); err != nil || string(content) != "etcd" {
		t.Errorf("got %q, %v", content, err)
	}
}

func TestNamedFolderSaysWhatItLacks(t *testing.T) {
	_, err := binaries.Source{Folder: t.TempDir()}.Kubernetes(t.Context(), "1.34.3")
	if err == nil || !strings.Contains(err.Error(), "1.34.3/kube-apiserver") {
		t.Errorf("got %v, want the missing program's path", err)
	}
}
