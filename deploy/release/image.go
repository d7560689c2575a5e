package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// newImage defines Refit's image for one architecture. There is no Dockerfile.
func (r *release) newImage(arch string, programs []file) (v1.Image, error) {
	license, err := readFiles(r.source, plain, "LICENSE")
	if err != nil {
		return nil, err
	}
	compressed, err := tarGz(slices.Concat(
		[]file{{"etc/ssl/certs/ca-certificates.crt", plain, certificateAuthorities()}},
		under("usr/local/bin", programs),
		under("usr/share/doc/refit", license),
	))
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(compressed)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	created := v1.Time{Time: fixedTime}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS: "linux", Architecture: arch, Created: created, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			User:   "65532:65532", // refit-nats hand-over gives its folder to this user
			Env:    []string{"PATH=/usr/local/bin"},
			Cmd:    []string{"/usr/local/bin/refit"},
			Labels: r.labels(),
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.Append(base, mutate.Addendum{Layer: layer, History: v1.History{Created: created, CreatedBy: "make image"}})
}

func (r *release) labels() map[string]string {
	return map[string]string{
		"org.opencontainers.image.title":       "Refit",
		"org.opencontainers.image.description": summary,
		"org.opencontainers.image.source":      "https://" + home,
		"org.opencontainers.image.licenses":    "Apache-2.0",
		"org.opencontainers.image.version":     r.version,
	}
}

// certificateAuthorities returns Mozilla's roots as PEM, at the version that go.mod pins.
// A root that Mozilla trusts only for certificates issued before some date is left out, since PEM cannot say that.
func certificateAuthorities() []byte {
	var all []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			all = append(all, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return all
}

// checkRepository refuses a name with no registry, which would otherwise be pushed to Docker Hub.
func checkRepository(repository string) error {
	if _, err := name.NewRepository(repository, name.StrictValidation); repository != "" && err != nil {
		return fmt.Errorf("IMAGE %q must be a registry and a repository in lower case, like registry.example.com/refit, "+
			"with any tag in VERSION: %w", repository, err)
	}
	return nil
}

// buildImage writes an archive for each architecture. If a repository is named, it pushes them all under one tag.
func (r *release) buildImage(ctx context.Context, archs []string) error {
	if len(archs) == 0 {
		return errors.New("ARCHS is empty: give amd64, arm64 or both")
	}
	for _, arch := range archs {
		if arch != "amd64" && arch != "arm64" {
			return fmt.Errorf("ARCHS has %q: give amd64, arm64 or both, with a space between", arch)
		}
	}
	index := mutate.Annotations(empty.Index, r.labels()).(v1.ImageIndex)
	for _, arch := range slices.Compact(slices.Sorted(slices.Values(archs))) {
		programs, err := r.compile(ctx, platform{"linux", arch})
		if err != nil {
			return err
		}
		image, err := r.newImage(arch, programs)
		if err != nil {
			return err
		}
		descriptor, err := partial.Descriptor(image)
		if err != nil {
			return err
		}
		descriptor.Platform, descriptor.ArtifactType = &v1.Platform{OS: "linux", Architecture: arch}, ""
		if err := r.saveImage(image, *descriptor); err != nil {
			return err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: *descriptor})
	}
	if r.image == "" {
		return nil
	}
	return r.push(ctx, index)
}

func (r *release) push(ctx context.Context, index v1.ImageIndex) error {
	tag, err := name.NewTag(r.image + ":" + r.version)
	if err != nil {
		return err
	}
	if err := remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("pushing %s: %w\nCheck IMAGE. If the registry needs a login, run docker login or podman login first", tag, err)
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	fmt.Fprintf(r.out, "pushed %s@%s\n", tag, digest)
	return r.write("refit-"+r.version+"-image.digest", []byte(digest.String()+"\n"))
}

// saveImage writes an image for sites that cannot reach a registry. The archive is an OCI layout, for containerd, Podman and skopeo,
// with the manifest.json that Docker and crane read. That file cannot give one tag to two architectures, so each has its own archive.
func (r *release) saveImage(image v1.Image, descriptor v1.Descriptor) error {
	var files []file
	addBlob := func(data []byte) string {
		digest, _, _ := v1.SHA256(bytes.NewReader(data)) // reading memory cannot fail
		files = append(files, file{"blobs/sha256/" + digest.Hex, plain, data})
		return files[len(files)-1].name
	}
	manifest, err := image.RawManifest()
	if err != nil {
		return err
	}
	addBlob(manifest)
	config, err := image.RawConfigFile()
	if err != nil {
		return err
	}
	// The default is the full form of the chart's default, "refit". The kubelet finds an imported image only by its full name.
	reference := cmp.Or(r.image, "docker.io/library/refit") + ":" + r.version
	forDocker := tarball.Descriptor{Config: addBlob(config), RepoTags: []string{reference}}
	layers, err := image.Layers()
	if err != nil {
		return err
	}
	for _, layer := range layers {
		compressed, err := layer.Compressed()
		if err != nil {
			return err
		}
		data, err := io.ReadAll(compressed)
		compressed.Close()
		if err != nil {
			return err
		}
		forDocker.Layers = append(forDocker.Layers, addBlob(data))
	}
	dockerManifest, err := json.Marshal(tarball.Manifest{forDocker})
	if err != nil {
		return err
	}
	descriptor.Annotations = map[string]string{"io.containerd.image.name": reference, "org.opencontainers.image.ref.name": r.version}
	index, err := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{descriptor}})
	if err != nil {
		return err
	}
	var archive bytes.Buffer
	err = writeTar(&archive, append(files,
		file{"index.json", plain, index},
		file{"manifest.json", plain, dockerManifest},
		file{"oci-layout", plain, []byte(`{"imageLayoutVersion":"1.0.0"}`)},
	))
	if err != nil {
		return err
	}
	return r.write("refit-"+r.version+"-image-"+descriptor.Platform.Architecture+".tar", archive.Bytes())
}
