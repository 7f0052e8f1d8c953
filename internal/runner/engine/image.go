package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	imageref "github.com/distribution/reference"
	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/registry"
	"github.com/moby/moby/client"

	"drover/internal/config"
)

// Image is one that this machine has.
type Image struct {
	config.Image
	Native bool // it is built for this machine's architecture
}

// Find returns the image with an ID, a digest or a tag, or nil if the machine lacks it.
// Of its digests it keeps those in the repository of name.
func (e *Engine) Find(ctx context.Context, reference, name string) (*Image, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := e.api.ImageInspect(ctx, reference)
	if errdefs.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("looking for the image %s: %w", reference, err)
	}
	image := &Image{Image: config.Image{ID: found.ID}, Native: found.Architecture == runtime.GOARCH}
	named, err := imageref.ParseNormalizedNamed(name)
	if err != nil {
		return image, nil //nolint:nilerr // an ID has no repository
	}
	for _, digest := range found.RepoDigests {
		// Podman makes up digests for what was built or imported, which it files under localhost.
		repository, _, _ := strings.Cut(digest, "@")
		if strings.HasSuffix("/"+repository, "/"+imageref.FamiliarName(named)) && !strings.HasPrefix(repository, "localhost/") {
			image.Digests = append(image.Digests, digest)
		}
	}
	return image, nil
}

// ImageOf is Find for the image that a container runs.
func (e *Engine) ImageOf(ctx context.Context, container, name string) (*Image, error) {
	found, err := e.api.ContainerInspect(ctx, container, client.ContainerInspectOptions{})
	if err != nil {
		return nil, err
	}
	return e.Find(ctx, found.Container.Image, name)
}

// Fixed reports whether an image's name is an ID or has a digest, and so can never mean another.
func Fixed(name string) bool {
	reference, _ := imageref.ParseAnyReference(name) // the config has been checked
	_, fixed := reference.(imageref.Digested)
	return fixed
}

// Pull fetches an image, unless it goes without a word of progress for too long. login may be nil.
func (e *Engine) Pull(ctx context.Context, image string, login *config.Login, silence time.Duration) (err error) {
	var options client.ImagePullOptions
	if login != nil {
		server, _, _ := strings.Cut(image, "/")
		if server == image || !strings.ContainsAny(server, ".:") && server != "localhost" {
			server = "docker.io"
		}
		auth := registry.AuthConfig{Username: login.User, Password: login.Password, ServerAddress: server}
		if options.RegistryAuth, err = authconfig.Encode(auth); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(silence, func() { cancel(errors.New("the pull makes no progress")) })
	defer stalled.Stop()
	progress, err := e.api.ImagePull(ctx, image, options)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	defer progress.Close()
	for message, err := range progress.JSONMessages(ctx) {
		stalled.Reset(silence)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			return err
		case message.Error != nil:
			return message.Error
		}
	}
	return context.Cause(ctx)
}
