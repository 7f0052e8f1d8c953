package guard

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"drover/internal/config"
	"drover/internal/runner/engine"
	"drover/internal/wakeup"
)

const (
	// A pull may be silent for long while a layer unpacks. Less is allowed if the node has a copy
	// to fall back on, as it may have no way to the registry at all.
	pullSilence, refreshSilence = 10 * time.Minute, 30 * time.Second
	// agreeWait bounds how long a first start waits for the cluster to choose an image.
	agreeWait = 15 * time.Second
)

// imageChoice is the choice of the image for one start.
type imageChoice struct {
	life
	engine *engine.Engine
	name   string
	login  *config.Login
}

// chooseImage returns the image to run: the cluster's choice, or else what the name stands for now.
func (l life) chooseImage(ctx context.Context, e *engine.Engine, launch *Launch) (config.Image, error) {
	c := imageChoice{l, e, launch.Workload.Image, launch.Workload.Login}
	var last *config.Image
	l.tell(func(r *Report) { last = r.Image })
	pin := cmp.Or(launch.Pin, last)
	if pin == nil {
		own, err := c.resolve(ctx)
		if err != nil {
			return own, err
		}
		l.tell(func(r *Report) { r.Image = &own })
		if pin = c.awaitPin(ctx, launch); pin == nil {
			return own, ctx.Err()
		}
	}
	image, err := c.obtain(ctx, *pin)
	if err == nil {
		l.tell(func(r *Report) { r.Image = &image })
	}
	return image, err
}

// resolve asks the registry what the name stands for. The node's own copy counts if the
// registry does not give one, and if that copy never came from a registry.
func (c imageChoice) resolve(ctx context.Context) (config.Image, error) {
	own, err := c.engine.Find(ctx, c.name, c.name)
	silence := pullSilence
	switch {
	case err != nil:
		return config.Image{}, err
	case own != nil && (len(own.Digests) == 0 || engine.Fixed(c.name)):
		return own.Image, nil
	case own != nil:
		silence = refreshSilence
	}
	pulled, err := c.pull(ctx, c.name, silence)
	switch {
	case err == nil:
		pulled.Pulled = true
		return pulled.Image, nil
	case own == nil || ctx.Err() != nil:
		return config.Image{}, err
	}
	c.note("%v; this node has a copy", err)
	return own.Image, nil
}

func (c imageChoice) pull(ctx context.Context, reference string, silence time.Duration) (*engine.Image, error) {
	c.note("pulling %s", reference)
	c.enter(Starting, "pulling "+reference)
	if err := c.engine.Pull(ctx, reference, c.login, silence); err != nil {
		return nil, fmt.Errorf("pulling %s: %w", reference, err)
	}
	image, err := c.engine.Find(ctx, reference, c.name)
	if image == nil && err == nil {
		err = fmt.Errorf("the engine has pulled %s, and does not list it", reference)
	}
	return image, err
}

// awaitPin returns nil if no choice comes, as without a quorum or under an older leader.
func (c imageChoice) awaitPin(ctx context.Context, launch *Launch) *config.Image {
	if !launch.AwaitsPin || engine.Fixed(c.name) {
		return nil
	}
	c.enter(Starting, "waiting for the nodes to agree on its image")
	for began := time.Now(); time.Since(began) < agreeWait && wakeup.Sleep(ctx, tick); {
		if pin := c.orders().launch.Pin; pin != nil {
			return pin
		}
	}
	return nil
}

// obtain finds or pulls the chosen image. One that no registry has vouched for may have
// been loaded on each node by hand, so the node's own copy is the last resort for it.
func (c imageChoice) obtain(ctx context.Context, pin config.Image) (config.Image, error) {
	var foreign *engine.Image // which only an emulator can run
	for _, reference := range append([]string{pin.ID}, pin.Digests...) {
		image, err := c.engine.Find(ctx, reference, c.name)
		switch {
		case err != nil:
			return pin, err
		case image != nil && image.Native:
			return pin.As(image.ID), nil
		}
		foreign = cmp.Or(foreign, image)
	}
	own, err := c.engine.Find(ctx, c.name, c.name)
	silence := pullSilence
	if own != nil && !pin.Pulled {
		silence = refreshSilence
	}
	for _, digest := range pin.Digests {
		var image *engine.Image
		if image, err = c.pull(ctx, digest, silence); err == nil && image.Native {
			return pin.As(image.ID), nil
		}
		foreign = cmp.Or(foreign, image)
	}
	switch {
	case foreign != nil:
		return pin.As(foreign.ID), nil
	case pin.Pulled && len(pin.Digests) > 0:
		return pin, fmt.Errorf("this node lacks the image that its service runs, %s: %w", pin, err)
	case own != nil:
		return own.Image, nil
	}
	return c.resolve(ctx)
}

// RunningImage asks the engine what a guard of an older release does not tell.
func (l *Launch) RunningImage(ctx context.Context) (*config.Image, error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	e, err := engine.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer e.Close()
	image, err := e.ImageOf(ctx, l.containerName(), l.Workload.Image)
	if image == nil {
		return nil, err
	}
	return &image.Image, nil
}
