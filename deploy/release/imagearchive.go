package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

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
