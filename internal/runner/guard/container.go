package guard

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"drover/internal/runner/engine"
	"drover/internal/runner/logs"
)

// container is a replica in a container engine.
type container struct {
	*engine.Container
	engine *engine.Engine
	output []io.WriteCloser
}

func (l life) startContainer(ctx context.Context, launch *Launch) (_ instance, err error) {
	opening, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	c := &container{output: []io.WriteCloser{l.log.Stream(logs.Stdout), l.log.Stream(logs.Stderr)}}
	if c.engine, err = engine.Open(opening); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			c.engine.Close()
		}
	}()
	image, err := l.chooseImage(ctx, c.engine, launch)
	if err != nil {
		return nil, err
	}
	if err := launch.prepare(account{}); err != nil {
		return nil, fmt.Errorf("making its folders: %w", err)
	}
	spec := launch.spec()
	spec.Image, spec.Stdout, spec.Stderr = image.ID, c.output[0], c.output[1]
	var lowered error
	spec.Limits, lowered = launch.limits()
	l.tell(func(r *Report) { r.Created = true })
	if c.Container, err = c.engine.Create(ctx, spec); err == nil {
		l.tell(func(r *Report) { r.Warning = sayAll(lowered, c.Warning) })
		if err = ctx.Err(); err == nil {
			err = c.Start()
		}
	}
	if err != nil {
		launch.sweep() // it may have started without the engine saying so
		launch.removeContainer()
		return nil, fmt.Errorf("starting its container: %w", err)
	}
	l.note("started as container %s, of the image %s", spec.Name, image)
	return c, nil
}

func (l *Launch) containerName() string { return "drover-" + l.name() }

func (l *Launch) spec() engine.Spec {
	w := l.Workload
	spec := engine.Spec{
		Name: l.containerName(), User: w.User, Dir: l.Expand(w.Dir)[0],
		Command: l.Expand(w.Command...), Env: l.environment(map[string]string{}),
		Labels:  map[string]string{"drover.service": l.Service, "drover.index": strconv.Itoa(l.Index), "drover.node": l.Node},
		Network: w.Network, Publish: map[uint16]uint16{}, Resources: w.Resources, StopTimeout: w.StopTimeout,
	}
	for _, port := range w.Ports {
		number := l.Ports[port.Name]
		if w.Network != "" {
			spec.Publish[number] = cmp.Or(port.Inside, number)
		}
	}
	for _, v := range w.Volumes {
		source := l.Expand(v.Source)[0]
		if strings.Contains(source, "/") || strings.HasPrefix(source, ".") {
			source = l.path(v.Source)
		}
		spec.Binds = append(spec.Binds, strings.TrimSuffix(source+":"+v.Target+":"+v.Options, ":"))
	}
	for _, name := range slices.Sorted(maps.Keys(w.Files)) {
		spec.Binds = append(spec.Binds, filepath.Join(l.filesDir(), name)+":"+name+":ro,z")
	}
	return spec
}

func (c *container) Wait() string {
	exit := c.Container.Wait()
	c.engine.Close()
	for _, stream := range c.output {
		stream.Close()
	}
	return exit
}

// removeContainer tidies up if the engine answers. Nothing in the container runs.
func (l *Launch) removeContainer() {
	if l.Workload.Image == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	if e, err := engine.Open(ctx); err == nil {
		_ = e.Remove(ctx, l.containerName())
		e.Close()
	}
}
