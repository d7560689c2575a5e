//go:build unix

package driver

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/refit-k8s/refit/agent/internal/host"
	"github.com/refit-k8s/refit/internal/model/version"
)

const (
	maxBinary       = 1 << 30
	maxChecksums    = 1 << 20
	downloadTimeout = 30 * time.Minute
)

// artifact is one program of a release. file and sums are paths under the source.
type artifact struct {
	name, file, sums string
	version          version.Version
}

// stageBinary downloads a program into the state folder, verifies its checksum and version, and returns its host path.
// If the program is already staged, it only verifies the checksum again, and does not need the source.
func (w *work) stageBinary(ctx context.Context, b artifact) (string, error) {
	staged := w.staged(b.version, b.name)
	want := strings.ToLower(w.Checksums[b.file])
	recorded, unread := os.ReadFile(w.host.Path(staged + ".sha256"))
	if unread == nil && (want == "" || want == string(recorded)) && host.Sum(w.host.Path(staged)) == string(recorded) {
		return staged, nil
	}
	var err error
	if want == "" {
		want, err = w.publishedSum(ctx, b)
	}
	if err == nil {
		err = w.download(ctx, b.file, w.host.Path(staged), want)
	}
	if err != nil {
		return "", fmt.Errorf("%s %s cannot be obtained: %w", b.name, b.version, err)
	}
	if err := w.expectVersion(ctx, staged, b.version); err != nil {
		return "", fmt.Errorf("%w: check what the source holds at %s, and that the state folder is not mounted noexec", err, b.file)
	}
	w.logf("%s %s is staged, with SHA-256 %s", b.name, b.version, want)
	return staged, host.Write(w.host.Path(staged+".sha256"), 0o600, want)
}

// publishedSum reads a program's checksum from the source. The file holds either a lone checksum, or the output of sha256sum.
func (w *work) publishedSum(ctx context.Context, b artifact) (string, error) {
	if isURL(w.Source, "http") {
		return "", fmt.Errorf("source is plain http, and checksums lacks %s (%w): add it", b.file, fs.ErrNotExist)
	}
	var text strings.Builder
	if err := w.read(ctx, b.sums, maxChecksums, &text); err != nil {
		return "", err
	}
	for line := range strings.Lines(strings.TrimPrefix(text.String(), "\ufeff")) {
		words := strings.Fields(line)
		named := len(words) > 1 && path.Base(strings.TrimPrefix(words[1], "*")) == path.Base(b.file)
		if (len(words) == 1 || named) && sha256Text.MatchString(words[0]) {
			return strings.ToLower(words[0]), nil
		}
	}
	return "", fmt.Errorf("%s has no SHA-256 for %s: put the release's own file there", b.sums, path.Base(b.file))
}

func (w *work) download(ctx context.Context, file, to, want string) error {
	return host.Replace(to, 0o755, func(out io.Writer) error {
		hash := sha256.New()
		if err := w.read(ctx, file, maxBinary, io.MultiWriter(out, hash)); err != nil {
			return err
		}
		if got := hex.EncodeToString(hash.Sum(nil)); got != want {
			return fmt.Errorf("%s fails its checksum (%.12s…, not %.12s…): replace it at the source", file, got, want)
		}
		return nil
	})
}

func (w *work) read(ctx context.Context, file string, limit int64, to io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	from, err := w.open(ctx, file)
	if err != nil {
		return fmt.Errorf("%w: check the version, and source in the agent's configuration", err)
	}
	defer from.Close()
	n, err := io.Copy(to, io.LimitReader(from, limit+1))
	if n > limit {
		return fmt.Errorf("%s is over the limit of %d MiB: check the source", file, limit>>20)
	}
	return err
}

func (w *work) open(ctx context.Context, file string) (io.ReadCloser, error) {
	if filepath.IsAbs(w.Source) {
		return os.Open(w.host.Path(filepath.Join(w.Source, file)))
	}
	// Object stores read a bare plus as a space.
	address, err := url.Parse(strings.TrimRight(w.Source, "/") + "/" + strings.ReplaceAll(file, "+", "%2B"))
	if err != nil {
		return nil, errors.New("source is not a URL")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	_ = response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return nil, fmt.Errorf("%s: %w", address.Redacted(), fs.ErrNotExist)
	}
	return nil, fmt.Errorf("%s answers %s", address.Redacted(), response.Status)
}

// swap atomically replaces one of the host's programs with a file.
func (w *work) swap(ctx context.Context, from, program string) error {
	to, err := w.host.Look(program)
	if err != nil {
		return fmt.Errorf("%w: set binDir", err)
	}
	w.log("installing " + to)
	if err := host.Copy(w.host.Path(from), w.host.Path(to)); err != nil {
		return fmt.Errorf("installing %s: %w", to, err)
	}
	// A new file has its folder's SELinux label, not the program's.
	if w.host.Has("/sys/fs/selinux/enforce") {
		return w.run(ctx, "restorecon", w.host.Path(to))
	}
	return nil
}
