package config

import (
	"context"
	"time"

	"github.com/backstopmq/backstop/internal/lifecycle"
)

const followEvery = 500 * time.Millisecond

// File is a configuration file that is reloaded when it, an included file or a token file changes.
type File struct {
	Path    string
	Options Options
	// current is the version that was last accepted or rejected.
	current *version
}

// version is the result of loading the file once.
type version struct {
	cfg    *Config
	err    error
	inputs *inputs
}

func (f *File) read() *version {
	v := &version{inputs: &inputs{}}
	v.cfg, v.err = load(f.Path, f.Options, v.inputs)
	return v
}

// Load reads the file for the first time.
func (f *File) Load() (*Config, error) {
	f.current = f.read()
	return f.current.cfg, f.current.err
}

// Follow calls changed for each new version of the configuration, until ctx ends. If changed returns false, it is
// called again after the next poll, unless there is a newer version by then.
//
// Follow polls the paths, so it detects every way of replacing a file, including Kubernetes' symlink swap for a
// ConfigMap. It waits for two equal reads in a row, because a half-written file can be valid.
func (f *File) Follow(ctx context.Context, changed func(*Config, error) (done bool)) {
	var next *version
	for lifecycle.Sleep(ctx, followEvery) {
		switch {
		case f.current != nil && f.current.inputs.unchanged():
			next = nil
		case next == nil || !next.inputs.unchanged():
			next = f.read()
		case changed(next.cfg, next.err):
			f.current, next = next, nil
		default:
			f.current = nil // so that changed is also called if the file returns to the earlier version
		}
	}
}
