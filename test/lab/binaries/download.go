package binaries

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
)

const (
	etcdRelease = "v3.5.21"
	helmRelease = "v3.19.0"
)

var errNotLinux = errors.New("the release downloads hold a control plane for Linux only")

func (s Source) downloadKubernetes(ctx context.Context, version string, programs []string, dir string) error {
	if runtime.GOOS != "linux" {
		return errNotLinux
	}
	for _, program := range programs {
		url := fmt.Sprintf("%s/v%s/bin/linux/%s/%s", s.KubernetesURL, version, runtime.GOARCH, program)
		if err := downloadChecked(ctx, url, url+".sha256", filepath.Join(dir, program)); err != nil {
			return err
		}
	}
	return nil
}

func (s Source) downloadEtcd(ctx context.Context, dir string) error {
	if runtime.GOOS != "linux" {
		return errNotLinux
	}
	base := s.EtcdURL + "/" + etcdRelease + "/"
	name := fmt.Sprintf("etcd-%s-linux-%s.tar.gz", etcdRelease, runtime.GOARCH)
	return downloadProgram(ctx, base+name, base+"SHA256SUMS", "etcd", dir)
}

func (s Source) downloadHelm(ctx context.Context, dir string) error {
	url := fmt.Sprintf("%s/helm-%s-%s-%s.tar.gz", s.HelmURL, helmRelease, runtime.GOOS, runtime.GOARCH)
	return downloadProgram(ctx, url, url+".sha256sum", "helm", dir)
}

func downloadProgram(ctx context.Context, url, sumsURL, program, dir string) error {
	archive := filepath.Join(dir, path.Base(url))
	if err := downloadChecked(ctx, url, sumsURL, archive); err != nil {
		return err
	}
	if err := extract(archive, program, dir); err != nil {
		return fmt.Errorf("unpacking %s from %s: %w", program, path.Base(url), err)
	}
	return os.Remove(archive)
}

func downloadChecked(ctx context.Context, url, sumsURL, file string) error {
	want, err := publishedSum(ctx, sumsURL, path.Base(url))
	if err != nil {
		return err
	}
	body, err := get(ctx, url)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	hash := sha256.New()
	if err := writeProgram(file, io.TeeReader(body, hash)); err != nil {
		return fmt.Errorf("downloading %s: %w", url, err)
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != want {
		return fmt.Errorf("%s has checksum %s, but %s was published", url, got, want)
	}
	return nil
}

// publishedSum reads a bare checksum (Kubernetes) or a sha256sum listing (etcd).
func publishedSum(ctx context.Context, url, name string) (string, error) {
	body, err := get(ctx, url)
	if err != nil {
		return "", err
	}
	defer func() { _ = body.Close() }()
	text, err := io.ReadAll(io.LimitReader(body, 1<<20))
	if err != nil {
		return "", fmt.Errorf("downloading %s: %w", url, err)
	}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) == 1 || len(fields) == 2 && fields[1] == name {
			return fields[0], nil
		}
	}
	return "", fmt.Errorf("%s has no checksum for %s", url, name)
}

func get(ctx context.Context, url string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil, fmt.Errorf("downloading %s: %s", url, response.Status)
	}
	return response.Body, nil
}

func extract(archive, program, dir string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	entries := tar.NewReader(unzipped)
	for {
		header, err := entries.Next()
		if err != nil {
			return err
		}
		if header.Typeflag == tar.TypeReg && path.Base(header.Name) == program {
			return writeProgram(filepath.Join(dir, program), entries)
		}
	}
}

func writeProgram(name string, content io.Reader) error {
	file, err := os.OpenFile(name, os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}
