package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// The ports at which a guest finds the lab's servers, under the name lab.
const (
	packagesPort = 80
	registryPort = 5000
	natsPort     = 4222
	apiPort      = 6443
)

// servers are the image registry and the package repositories, on loopback.
type servers struct {
	registry, packages *httptest.Server
	registryDown       atomic.Bool
	// proxied counts the requests for packages that were sent as to an HTTP proxy, which the same server also is.
	proxied atomic.Int64
}

func startServers(repositories string) *servers {
	s := &servers{}
	images, files := registry.New(registry.Logger(log.New(io.Discard, "", 0))), http.FileServer(http.Dir(repositories))
	s.registry = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.registryDown.Load() {
			http.Error(w, "the registry is down", http.StatusServiceUnavailable)
			return
		}
		images.ServeHTTP(w, r)
	}))
	s.packages = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.IsAbs() {
			s.proxied.Add(1)
		}
		files.ServeHTTP(w, r)
	}))
	return s
}

func (s *servers) close() {
	s.registry.Close()
	s.packages.Close()
}

// relays maps the guests' ports to the servers' own.
func (s *servers) relays() map[int]int {
	port := func(server *httptest.Server) int { return server.Listener.Addr().(*net.TCPAddr).Port }
	return map[int]int{packagesPort: port(s.packages), registryPort: port(s.registry)}
}

// repository is an image's name on this machine. In a guest it is lab:5000/NAME.
func (s *servers) repository(image string) string {
	return s.registry.Listener.Addr().String() + "/" + image
}

func (s *servers) push(ctx context.Context, images []image) error {
	for _, i := range images {
		tag, err := name.NewTag(s.repository(i.name))
		if err != nil {
			return err
		}
		built, err := i.build()
		if err == nil {
			err = remote.Write(tag, built, remote.WithContext(ctx))
		}
		if err != nil {
			return fmt.Errorf("pushing image %s: %w", i.name, err)
		}
	}
	return nil
}
